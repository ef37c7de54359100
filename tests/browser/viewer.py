"""Page object and helpers for the viewer."""

import io
import re
from pathlib import Path

import numpy as np
from PIL import Image
from playwright.sync_api import expect

from readerstudy.reading.answers import get_current_answers

AXE_SCRIPT_PATH = Path(__file__).parents[2] / "frontend" / "node_modules" / "axe-core" / "axe.min.js"


def get_stored_answers(read):
    return {key: answer.value for key, answer in get_current_answers(read).items()}


def pause_requests(page, pattern, count=1):
    """Pause the first `count` requests that match `pattern`, and return the list that collects their routes."""
    paused_routes = []
    page.route(pattern, lambda route: paused_routes.append(route) if len(paused_routes) < count else route.fallback())
    return paused_routes


def find_accessibility_violations(page):
    page.evaluate(AXE_SCRIPT_PATH.read_text())
    return page.evaluate(
        "async () => (await axe.run()).violations.map(({id, nodes}) => [id, nodes.map(node => node.target)])"
    )


class ViewerPage:
    """Page object for the viewer. Image methods use the pane at `pane_index`; `get_pane_viewer` selects another."""

    def __init__(self, page, pane_index=0):
        self.page = page
        self.pane = page.locator(".pane").nth(pane_index)
        self.save_status = page.locator("#save-status")
        self.keyboard_state = page.locator("#keyboard-state")
        self.overlay = page.locator("#blocking-overlay")
        self.messages = page.locator("#messages")
        self.current_item = page.locator("#items [aria-current]")
        self.items = page.locator("#items .item")

    def get_pane_viewer(self, pane_index=1):
        return ViewerPage(self.page, pane_index)

    def get_label(self, name):
        """Return the locator of the pane's corner label `name`: slice, plane, window, zoom, value or flip."""
        return self.pane.locator(f".{name}-label")

    def wait_for_image(self):
        expect(self.page.locator("#stage[data-showing]")).to_be_visible()
        renderer = "cornerstone" if self.page.evaluate("window.hasMockGpu") else "canvas"
        expect(self.pane).to_have_attribute("data-drawn", renderer)
        expect(self.pane.locator(f".{renderer}-surface")).to_be_visible()
        expect(self.page.locator("#items :is(input, textarea)").first).to_be_enabled()
        return self

    def wait_for_next_volume(self):
        """Wait for the prefetch using resource timing, because DevTools reports some completed streams as aborted."""
        self.page.evaluate("""() => new Promise((resolve, reject) => {
            const volumes = () => performance.getEntriesByType("resource").filter(({ name }) => /pixels/.test(name));
            new PerformanceObserver(() => volumes()[1] && resolve()).observe({ type: "resource", buffered: true });
            setTimeout(reject, 20_000);
        })""")
        return self

    def wait_until_saved(self):
        expect(self.save_status).to_have_text(re.compile(r"\d+ of \d+ saved"))

    def expect_no_image(self, message):
        expect(self.overlay).to_contain_text(message)
        expect(self.page.get_by_role("radio").first).to_be_disabled()
        assert self.capture_screenshot().max() == 0

    def fetch_read_payload(self):
        """Return the API payload of the displayed read."""
        return self.page.evaluate("async () => (await fetch(history.state.api_url)).json()")

    def capture_screenshot(self):
        """Return the pane's grey levels without overlays, as an array of (rows, columns) in device pixels."""
        self.page.evaluate("new Promise(drawn => requestAnimationFrame(() => requestAnimationFrame(drawn)))")
        box = self.pane.bounding_box()
        png = self.page.screenshot(
            clip=box, style=".overlay, .waiting, #messages, #blocking-overlay, #progress { opacity: 0 }"
        )
        return np.asarray(Image.open(io.BytesIO(png)).convert("L"))

    def get_page_position(self, x, y):
        """Return the page position of (`x`, `y`), which are fractions of the fitted image's width and height."""
        image = self.fetch_read_payload()["image"]
        box = self.pane.bounding_box()
        width, height = image["columns"] * image["spacing"][2], image["rows"] * image["spacing"][1]
        scale = min(box["width"] / width, box["height"] / height)
        return (
            box["x"] + box["width"] / 2 + (x - 0.5) * width * scale,
            box["y"] + box["height"] / 2 + (y - 0.5) * height * scale,
        )

    def measure_bright_box(self):
        """Return [left, top, width, height] of the pane's pixels with grey level above 127, in device pixels."""
        rows, columns = np.nonzero(self.capture_screenshot() > 127)
        return np.array([columns.min(), rows.min(), np.ptp(columns) + 1, np.ptp(rows) + 1])

    def get_grey_level(self, x, y):
        """Return the grey level (0 to 255) at (`x`, `y`), which are fractions of the image's width and height."""
        box, screenshot = self.pane.bounding_box(), self.capture_screenshot()
        left, top = self.get_page_position(x, y)
        pixel_ratio = screenshot.shape[1] / box["width"]
        return int(screenshot[int((top - box["y"]) * pixel_ratio), int((left - box["x"]) * pixel_ratio)])

    def get_value_readout(self, x, y):
        """Move the pointer to the image fractions (`x`, `y`) and return the readout, such as "40 HU"."""
        self.page.mouse.move(*self.get_page_position(x, y))
        return self.get_label("value").inner_text()

    def get_orientation_labels(self):
        edges = ("left", "right", "top", "bottom")
        return {edge: self.pane.locator(f".orientation.{edge}").inner_text() for edge in edges}

    def get_item_keys(self):
        return self.items.evaluate_all("items => items.map(item => item.dataset.item)")

    def get_checked_scores(self):
        """Return the checked value of each answered item, by item key."""
        checked = self.page.locator("#items input:checked")
        return dict(checked.evaluate_all("radios => radios.map(radio => [radio.name, Number(radio.value)])"))

    def press_keys(self, *keys):
        for key in keys:
            self.page.keyboard.press(key)

    def dispatch_keydown(self, key, code):
        """Dispatch a keydown event for a keyboard layout in which the physical key `code` produces `key`."""
        self.page.locator(":focus").dispatch_event("keydown", {"key": key, "code": code})

    def drag_mouse(self, start, end, button="left"):
        """Drag with `button` from page position `start` to `end`."""
        self.page.mouse.move(*start)
        self.page.mouse.down(button=button)
        self.page.mouse.move(*end, steps=2)
        self.page.mouse.up(button=button)

    def score_all_items(self, values):
        """Type one digit of `values` per item of an unscored case, wait until saved, and return them by item key."""
        scores = dict(zip(self.get_item_keys(), values, strict=True))
        self.press_keys(*map(str, scores.values()))
        expect(self.save_status).to_have_text(f"{len(scores)} of {len(scores)} saved")
        return scores

    def go_to_next_case(self):
        """Advance from a finished case. Return True if the next case is shown, False if the session page is."""
        is_last_case = self.page.locator("#next-label").inner_text() != "Next case"
        url = self.page.url
        self.press_keys("Enter")
        self.page.wait_for_url(lambda new_url: new_url != url)
        if not is_last_case:
            self.wait_for_image()
        return not is_last_case
