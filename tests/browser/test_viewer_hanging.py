"""Several series, a history and a sequential overlay in the viewer, and a radiograph at full size."""

import numpy as np
import pytest
from playwright.sync_api import expect

from imaging.volume import Volume
from readerstudy.cases.overlays.store import upload_overlays
from tests.browser.viewer import find_accessibility_violations, get_stored_answers, pause_requests
from tests.designs import launch_with_design
from tests.factories import add_case, create_study_fixture, get_session, make_head_volume
from tests.hanging import ITEMS, SERIES_TYPES, build_aided_arms, make_mask_file, make_table_file, save_histories


@pytest.mark.firefox_in_ci
def test_series_scroll_together_and_the_aid_appears_after_the_lock(open_read, page, transactional_db):
    design = {"arms": build_aided_arms("sequential"), "items": ITEMS, "series_types": SERIES_TYPES}
    draft = create_study_fixture(case_count=0, reader_count=1, launch=False, **design)
    volume = make_head_volume()
    volumes = [volume, make_head_volume(1, (26, 64, 64), (1, 2, 2)), make_head_volume(2)]
    add_case(
        draft.study,
        "C001",
        **dict(zip(["unaided/soft_kernel", "unaided/sharp_kernel", "/prior"], volumes, strict=True)),
    )
    save_histories(draft.study, {"C001": "Fell <b>twice</b>"})
    table = make_table_file("case,score,label,x_min,x_max,y_min,y_max,z_min,z_max\nC001,0.87,Bleed,72,102,48,76,4,6")
    masks = [make_mask_file("C001.nii", abs(volume.voxels - 70) < 5, volume.affine)]
    upload_overlays(draft.study, draft.coordinator, table=table, masks=masks)
    unaided_read, aided_read = get_session(launch_with_design(draft).reader).reads.all()

    pixel_urls = []
    page.on("request", lambda request: "pixels" in request.url and pixel_urls.append(request.url))
    paused_routes = pause_requests(page, "**/pixels/")
    viewer = open_read(unaided_read, page)
    expect(page.locator("#history")).to_contain_text("Fell <b>twice</b>")
    viewer.page.wait_for_timeout(200)
    assert len(pixel_urls) == 1
    paused_routes[0].continue_()
    sharp_viewer, prior_viewer = viewer.wait_for_image().get_pane_viewer(1), viewer.get_pane_viewer(2)
    viewer.press_keys("ArrowUp", "Shift+S", "s", "Shift+S", "Shift+PageDown")
    for pane, slice_label, window_label in [
        (viewer, "Slice 5 / 6", "W 400 L 40"),
        (sharp_viewer, "Slice 21 / 26", "W 350 L 50"),
        (prior_viewer, "Slice 4 / 6", "W 400 L 40"),
    ]:
        expect(pane.get_label("slice")).to_have_text(slice_label)
        expect(pane.get_label("window")).to_have_text(window_label)
    expect(page.locator(".aid *")).to_have_count(0)

    viewer.press_keys("n", "Enter")
    expect(page.locator("#aid")).to_contain_text("score 0.87, 1 box, an outline")
    expect(viewer.wait_for_image().get_label("slice")).to_have_text("Slice 5 / 6")
    expect(viewer.pane.locator(".aid rect")).to_have_count(0)
    viewer.press_keys("Shift+G")
    expect(sharp_viewer.pane.locator(".aid text")).to_have_text("Bleed")
    outline_box = viewer.pane.locator(".aid path").bounding_box()
    outline_centre = outline_box["x"] + outline_box["width"] / 2, outline_box["y"] + outline_box["height"] / 2
    assert outline_centre == pytest.approx(viewer.get_page_position(0.69, 0.5), abs=5)
    assert find_accessibility_violations(page) == []
    viewer.press_keys("Shift+A", "y")
    expect(page.locator(".aid *")).to_have_count(0)
    viewer.wait_until_saved()
    viewer.press_keys("p")
    expect(page.locator("#lock-note")).to_be_visible()
    expect(page.locator("#stage[data-showing]")).to_be_visible()
    viewer.press_keys("ArrowLeft", "y")
    expect(viewer.messages).to_contain_text("These answers are locked.")
    assert [get_stored_answers(read) for read in (unaided_read, aided_read)] == [{"nodule": 0}, {"nodule": 1}]


@pytest.mark.both_renderers
def test_a_radiograph_is_shown_pixel_for_pixel(open_read, transactional_db):
    pixels = np.zeros((1, 1500, 1200), np.int16)
    pixels[0, 700:800, 570:630] = 3000
    volume = Volume(pixels, np.diag([0.1, 0.1, 1, 1]), "DX", fields={"WindowCenter": 1000, "WindowWidth": 2000})
    design = {"modality": "DX", "arms": build_aided_arms("")[:1], "items": ITEMS}
    study_fixture = create_study_fixture(case_count=1, reader_count=1, volume=lambda seed: volume, **design)
    viewer = open_read(get_session(study_fixture.reader).reads.get()).wait_for_image()
    expect(viewer.pane.locator(".orientation.left")).to_be_hidden()
    viewer.press_keys("Shift+F")
    assert viewer.measure_bright_box()[2:] == pytest.approx([60, 100], abs=1)
