import pytest

VIEWPORT_SIZES = [(1280, 585), (1920, 950), (1200, 1480), (1536, 1950)]
# Returns the selectors whose element's centre is covered by another element or is outside the viewport.
FIND_COVERED_SCRIPT = """selectors => selectors.filter(selector => {
    const element = document.querySelector(selector), { x, y, width, height } = element.getBoundingClientRect();
    return !element.contains(document.elementFromPoint(x + width / 2, y + height / 2));
})"""
CONTROLS = ["#comment textarea", "#cannot-read", "#previous", "#next", "#keyboard-state", "[aria-current] .name"]


@pytest.mark.parametrize("item_count", [1, 16, 100])
def test_no_control_is_covered_from_a_small_laptop_to_a_portrait_display(open_read, launch_reads, item_count):
    items = [{"key": f"item{index}", "label": f"Item {index}", "scale": list("abcde")} for index in range(item_count)]
    viewer = open_read(launch_reads(items)[0]).wait_for_image()
    page = viewer.page
    viewer.press_keys(*["ArrowRight"] * (item_count - 1))
    for width, height in VIEWPORT_SIZES:
        page.set_viewport_size({"width": width, "height": height})
        viewer.press_keys("ArrowRight", "ArrowLeft")
        assert page.evaluate(FIND_COVERED_SCRIPT, CONTROLS) == [], (width, height)
        page.locator("#items").evaluate("items => items.scrollTo(0, 0)")
        assert page.evaluate(FIND_COVERED_SCRIPT, CONTROLS[:-1]) == [], (width, height)
        assert page.locator("html").evaluate("root => [root.scrollWidth, root.scrollHeight]") == [width, height]
        image_box = viewer.pane.bounding_box()
        assert min(image_box["width"], image_box["height"]) >= 535
