"""The 2D canvas draws what Cornerstone draws, and replaces it whenever it is unavailable."""

import numpy as np
from playwright.sync_api import expect

from imaging.volume import Volume
from tests.browser.viewer import get_stored_answers, pause_requests
from tests.factories import create_study_fixture, get_session

CORNERSTONE_URL_PATTERN = "**/cornerstone.js"
RECORD_CONTEXT_SCRIPT = """{
    const { drawArrays } = WebGL2RenderingContext.prototype;
    WebGL2RenderingContext.prototype.drawArrays = function (...parameters) {
        window.lastContext = this;
        return drawArrays.apply(this, parameters);
    };
}"""


def test_both_renderers_draw_the_same_pixels(open_read, create_page, transactional_db):
    # Noise far beyond the window exposes any subpixel shift, and a window that is applied before interpolation.
    voxels = np.random.default_rng(0).integers(-100, 200, (9, 150, 211), dtype=np.int16)
    volume = Volume(voxels, np.diag([0.7, 1.1, 5, 1]), "CT")
    study_fixture = create_study_fixture(case_count=1, reader_count=1, volume=lambda seed: volume)
    read = get_session(study_fixture.reader).reads.get()
    viewers = [
        open_read(read, create_page(has_gpu=has_gpu, device_scale_factor=1.25)).wait_for_image()
        for has_gpu in (False, True)
    ]

    def compute_differences(*keys, plane="Axial"):
        for viewer in viewers:
            viewer.press_keys(*keys)
            expect(viewer.get_label("plane")).to_have_text(plane)
        canvas_greys, cornerstone_greys = (viewer.capture_screenshot().astype(int) for viewer in viewers)
        assert canvas_greys.std() > 10
        return np.abs(canvas_greys - cornerstone_greys)

    assert compute_differences("s", *"+++++", "Shift+ArrowLeft", "Shift+ArrowUp", "Shift+H").max() <= 1
    assert compute_differences("ArrowUp", "Shift+V").max() <= 1
    # Where the slice's edges are visible, WebGL antialiases them and rounds their position to 1/16 pixel.
    assert compute_differences("r").mean() < 0.6
    assert compute_differences(*"-------", "Shift+V").mean() < 0.6
    assert compute_differences("r", "v", plane="Coronal reformat").mean() < 0.6


def test_reading_starts_before_cornerstone_loads_and_continues_if_it_fails(open_read, create_page, reads):
    page = create_page(has_gpu=True)
    paused_routes = pause_requests(page, CORNERSTONE_URL_PATTERN)
    with page.expect_request(CORNERSTONE_URL_PATTERN):
        viewer = open_read(reads[0], page)
    viewer.press_keys("3")
    expect(viewer.save_status).to_have_text("1 of 12 saved")
    with page.expect_console_message(lambda message: "2D canvas" in message.text):
        paused_routes[0].abort()
    viewer.press_keys("Home")
    expect(viewer.get_label("slice")).to_have_text("Slice 1 / 6")
    assert viewer.capture_screenshot().max() == 255


def test_reading_continues_in_the_same_view_after_the_webgl_context_is_lost(open_read, create_page, reads):
    page = create_page(has_gpu=True)
    page.add_init_script(RECORD_CONTEXT_SCRIPT)
    viewer = open_read(reads[0], page).wait_for_image()
    viewer.press_keys("3", "+", "Shift+H")
    expected_greys = viewer.capture_screenshot().astype(int)
    page.evaluate("lastContext.getExtension('WEBGL_lose_context').loseContext(); hasMockGpu = false")
    assert np.abs(viewer.wait_for_image().capture_screenshot() - expected_greys).mean() < 0.6
    viewer.press_keys("4")
    expect(viewer.save_status).to_have_text("2 of 12 saved")
    assert sorted(get_stored_answers(reads[0]).values()) == [3, 4]
    viewer.press_keys("Enter")
    viewer.go_to_next_case()
    assert viewer.capture_screenshot().max() == 255
