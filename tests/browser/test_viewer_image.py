"""Grey levels, orientation, scrolling and the camera."""

import numpy as np
import pytest
from playwright.sync_api import expect

# The volume is 200 mm left to right and 120 mm anterior to posterior, with 2 mm × 4 mm pixels.
SHAPE = (7, 30, 100)
LPS_AFFINE = np.diag([2.0, 4.0, 5.0, 1.0])
HU_STEPS = [-1000, -20, 0, 10, 25, 40, 55, 79, 150, 32767]


def compute_dicom_grey(value, center, width):
    return np.clip(((value - (center - 0.5)) / (width - 1) + 0.5) * 255, 0, 255)


@pytest.mark.both_renderers
@pytest.mark.firefox_in_ci
def test_grey_levels_follow_the_dicom_formula_and_the_readout_shows_the_stored_value(show_volume):
    viewer = show_volume(np.broadcast_to(np.repeat(HU_STEPS, 10), SHAPE), LPS_AFFINE, device_scale_factor=2)
    band_centers = (np.arange(10) + 0.5) / 10
    windows = viewer.fetch_read_payload()["image"]["windows"]
    assert [window["name"].lower() for window in windows] == ["brain", "subdural", "bone"]
    for key, window in zip("asd", windows, strict=True):
        viewer.press_keys(key)
        screenshot = viewer.capture_screenshot()
        grey_levels = screenshot[len(screenshot) // 2, (band_centers * screenshot.shape[1]).astype(int)]
        assert grey_levels == pytest.approx(
            compute_dicom_grey(np.array(HU_STEPS), window["center"], window["width"]), abs=1
        )
    assert [viewer.get_value_readout(x, 0.5) for x in band_centers] == [f"{value} HU" for value in HU_STEPS]
    assert [viewer.get_value_readout(x, 0.5) for x in (0.497, 0.503)] == ["25 HU", "40 HU"]
    assert viewer.get_value_readout(0.5, -0.05) == ""


@pytest.mark.both_renderers
def test_each_slice_is_shown_under_its_own_number_and_preserves_the_window(show_volume):
    viewer = show_volume(np.broadcast_to(10 * np.arange(1, 8)[:, None, None], SHAPE), LPS_AFFINE)

    def expect_slice(slice_number):
        expect(viewer.get_label("slice")).to_have_text(f"Slice {slice_number} / 7")
        assert viewer.get_grey_level(0.5, 0.5) == pytest.approx(compute_dicom_grey(10 * slice_number, 40, 88), abs=1)

    viewer.press_keys("l")
    expect_slice(4)
    for keys, slice_number in [
        (["ArrowUp"], 5),
        (["End", "ArrowUp"], 7),
        (["PageDown"], 2),
        (["Home", "ArrowDown"], 1),
    ]:
        viewer.press_keys(*keys)
        expect_slice(slice_number)
    assert viewer.get_value_readout(0.5, 0.5) == "10 HU"
    viewer.page.mouse.wheel(0, -100)
    expect_slice(2)
    expect(viewer.get_label("value")).to_have_text("20 HU")

    # The pixels must match the slice label in every frame of a fast scroll.
    samples = viewer.pane.evaluate("""async pane => {
        const painted = [];
        for (const key of Array(5).fill(["ArrowUp", "ArrowUp", "ArrowDown"]).flat()) {
            dispatchEvent(new KeyboardEvent("keydown", { key }));
            await new Promise(requestAnimationFrame);
            const canvas = pane.querySelector(window.hasMockGpu ? ".cornerstone-canvas" : ".canvas-surface");
            const [grey] = canvas.getContext("2d").getImageData(canvas.width / 2, canvas.height / 2, 1, 1).data;
            painted.push([parseInt(pane.querySelector(".slice-label").textContent.slice(6)), grey]);
        }
        return painted;
    }""")
    slice_numbers, grey_levels = np.transpose(samples)
    assert len(set(slice_numbers)) > 3
    assert grey_levels == pytest.approx(compute_dicom_grey(10 * slice_numbers, 40, 88), abs=1)


@pytest.mark.both_renderers
@pytest.mark.firefox_in_ci
def test_a_square_with_anisotropic_pixels_preserves_its_aspect_ratio_after_keys_mouse_and_resize(show_volume):
    voxels = np.zeros(SHAPE)
    voxels[:, 10:20, 40:60] = 80
    viewer = show_volume(voxels, LPS_AFFINE)
    left, top, width, height = initial_box = viewer.measure_bright_box()
    assert height == pytest.approx(width, abs=2)
    viewer.press_keys("h", "Shift+ArrowRight", "Shift+ArrowDown")
    assert viewer.measure_bright_box() == pytest.approx([left + 10, top + 10, width, height], abs=1)
    expect(viewer.get_label("value")).to_have_text("80 HU")
    viewer.press_keys(*["Shift+ArrowRight"] * 8, "+")
    expect(viewer.get_label("value")).to_have_text("0 HU")
    assert viewer.measure_bright_box()[2:] == pytest.approx([1.2 * width] * 2, abs=2)

    viewer.press_keys("h", "r")
    x, y = viewer.get_page_position(0.5, 0.5)
    viewer.drag_mouse((x, y), (x + 60, y), "middle")
    assert viewer.measure_bright_box() - initial_box == pytest.approx([60, 0, 0, 0], abs=1)
    viewer.drag_mouse((x, y), (x, y - 40), "right")
    assert viewer.measure_bright_box()[2] > 1.2 * width

    viewer.press_keys("r")
    viewer.page.set_viewport_size({"width": 1100, "height": 800})
    assert viewer.measure_bright_box()[2:] == pytest.approx([viewer.capture_screenshot().shape[1] / 5] * 2, abs=2)
    x, y = viewer.get_page_position(0.5, 0.5)
    viewer.drag_mouse((x, y), (x, y + 100))
    expect(viewer.get_label("window")).to_have_text("W 80 L 72")
    assert viewer.get_grey_level(0.5, 0.5) == pytest.approx(compute_dicom_grey(80, 72, 80), abs=1)


@pytest.mark.both_renderers
@pytest.mark.chromium_only
def test_the_image_preserves_its_aspect_ratio_and_native_resolution_after_layout_and_screen_changes(viewer):
    initial_box = viewer.measure_bright_box()
    viewer.page.evaluate("for (const key of 'xx') dispatchEvent(new KeyboardEvent('keydown', { key }))")
    assert viewer.measure_bright_box() == pytest.approx(initial_box, abs=1)

    devtools, width = viewer.page.context.new_cdp_session(viewer.page), viewer.pane.bounding_box()["width"]
    for pixel_ratio in (2, 1.25):
        device_metrics = {**viewer.page.viewport_size, "deviceScaleFactor": pixel_ratio, "mobile": False}
        devtools.send("Emulation.setDeviceMetricsOverride", device_metrics)
        # Emulation fires no media query change event until another setting changes.
        viewer.page.emulate_media(reduced_motion="reduce" if pixel_ratio == 2 else "no-preference")
        expect(viewer.pane.locator("canvas:visible")).to_have_attribute("width", str(round(width * pixel_ratio)))
