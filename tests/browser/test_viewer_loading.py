import threading

import numpy as np
import pytest
from playwright.sync_api import expect

from readerstudy.cases.case_operations import exclude_case
from readerstudy.core import storage
from readerstudy.reading import blinded
from tests.browser.viewer import get_stored_answers, pause_requests
from tests.factories import create_study_fixture, get_session, make_head_volume
from tests.frames import iter_frames


def get_encoded_frames(read):
    return [frame for *_, frame in iter_frames(b"".join(blinded.stream_pixels(read, position=0)[1]))]


def test_the_first_slice_is_shown_before_the_other_slices_load(open_read, reads, page, monkeypatch):
    frames, semaphore = get_encoded_frames(reads[0]), threading.Semaphore(0)
    gated_frames = (frame for frame in frames if semaphore.acquire(timeout=30))
    monkeypatch.setattr(blinded, "stream_pixels", lambda read, position: (sum(map(len, frames)), gated_frames))
    viewer = open_read(reads[0], page)
    viewer.expect_no_image("Loading")
    viewer.press_keys("3")

    semaphore.release()
    expect(viewer.get_label("slice")).to_have_text("Slice 4 / 6")
    viewer.press_keys("Shift+H")
    assert viewer.get_grey_level(0.3, 0.5) > 200 > viewer.get_grey_level(0.7, 0.5)
    assert viewer.wait_for_image().get_checked_scores() == get_stored_answers(reads[0]) == {}

    viewer.press_keys("ArrowDown")
    expect(viewer.pane.locator(".waiting")).to_be_visible()
    expect(viewer.get_label("slice")).to_have_text("Slice 4 / 6")
    semaphore.release(len(frames))
    expect(viewer.get_label("slice")).to_have_text("Slice 3 / 6")
    expect(viewer.pane.locator(".waiting")).to_be_hidden()


def test_a_truncated_or_corrupt_image_is_an_error_and_never_wrong_pixels(open_read, reads, monkeypatch):
    first_frame, *other_frames = get_encoded_frames(reads[0])
    corrupt_frame = first_frame[:60] + bytes([first_frame[60] ^ 1]) + first_frame[61:]
    path = storage.get_frames_path(reads[0].shown_series[0].display["frames"])
    original_content = path.read_bytes()
    path.write_bytes(corrupt_frame + b"".join(other_frames))
    viewer = open_read(reads[0])
    viewer.expect_no_image("stored image is missing or damaged")
    expect(viewer.page.get_by_role("button", name="Cannot read")).to_be_enabled()

    for frames, message in [
        ([first_frame, *other_frames[:-1]], "did not arrive in full"),
        ([corrupt_frame, *other_frames], "arrived damaged"),
    ]:
        with monkeypatch.context() as patch:
            patch.setattr(
                blinded, "stream_pixels", lambda read, position, frames=frames: (sum(map(len, frames)), frames)
            )
            viewer.press_keys("Enter")
            viewer.expect_no_image(message)
    path.write_bytes(original_content)
    viewer.press_keys("Enter")
    assert viewer.wait_for_image().get_grey_level(0.7, 0.5) > 200
    expect(viewer.page.locator("h1")).to_have_text("Case 1 of 3")


@pytest.mark.both_renderers
@pytest.mark.chromium_only
def test_the_next_case_is_prefetched_shows_its_own_image_and_leaks_no_volume(open_read, page, transactional_db):
    def make_uniform_volume(seed):
        volume = make_head_volume(shape=(4 + seed // 3, 256, 256 + seed // 3 * 8))
        volume.voxels[:] = 10 + seed
        return volume

    first_read, second_read = get_session(
        create_study_fixture(case_count=2, reader_count=1, volume=make_uniform_volume).reader
    ).reads.all()
    requested_resources, failed_urls = [], []
    page.on(
        "request",
        lambda request: str(second_read.id) in request.url and requested_resources.append(request.url.split("/")[-2]),
    )
    page.on("response", lambda response: response.ok or failed_urls.append(response.url))
    viewer = open_read(first_read, page).wait_for_image().wait_for_next_volume()
    assert (requested_resources, failed_urls) == (["pixels"], [])
    viewer.press_keys("d", "+", "v", "Shift+H")
    viewer.go_to_next_case()
    assert requested_resources == ["pixels", str(second_read.id)]
    value = storage.load_volume(second_read.shown_series[0].display).voxels.max()
    assert viewer.get_value_readout(0.5, 0.5) == f"{value} HU"
    assert viewer.get_grey_level(0.5, 0.5) == pytest.approx(value / 79 * 255, abs=1)
    expect(viewer.get_label("zoom")).to_have_text("Zoom 100%")
    assert viewer.get_orientation_labels() == {"left": "R", "right": "L", "top": "A", "bottom": "P"}

    page.context.set_offline(True)
    viewer.press_keys("p")
    expect(viewer.messages).to_contain_text("could not be opened")
    assert viewer.wait_for_image().capture_screenshot().max() > 0
    page.context.set_offline(False)

    devtools, heap_sizes = page.context.new_cdp_session(page), []
    for _ in range(4):
        viewer.press_keys("p")
        expect(page.locator("h1")).to_have_text("Case 1 of 2")
        viewer.wait_for_image().go_to_next_case()
        viewer.press_keys("v")
        expect(viewer.get_label("plane")).to_have_text("Coronal reformat")
        devtools.send("HeapProfiler.collectGarbage")
        heap_sizes.append(devtools.send("Runtime.getHeapUsage")["backingStorageSize"])
    assert heap_sizes[-1] - heap_sizes[0] < 4 * 256 * 256 * 2


@pytest.mark.both_renderers
def test_the_next_image_shows_before_the_server_responds_but_is_never_scored_as_the_previous_case(
    open_read, page, transactional_db
):
    def make_uniform_volume(seed):
        return make_head_volume().replace_voxels(np.full_like(make_head_volume().voxels, 20 + 40 * (seed // 3)))

    first_read, second_read = get_session(
        create_study_fixture(case_count=2, reader_count=1, volume=make_uniform_volume).reader
    ).reads.all()
    expected_greys = {
        read: storage.load_volume(read.shown_series[0].display).voxels.max() / 79 * 255
        for read in (first_read, second_read)
    }
    paused_routes = pause_requests(page, f"**/api/**/{second_read.id}/", 2)
    viewer = open_read(first_read, page).wait_for_image().wait_for_next_volume()
    viewer.press_keys("Home")
    expect(viewer.get_label("slice")).to_have_text("Slice 1 / 6")
    viewer.press_keys("h", "m", "1")
    viewer.wait_until_saved()
    first_read_answers = get_stored_answers(first_read)

    viewer.press_keys("Enter")
    expect(page.locator("h1")).to_be_hidden()
    assert viewer.get_grey_level(0.3, 0.3) == pytest.approx(expected_greys[second_read], abs=1)
    viewer.press_keys("Home", "5", "z", "End", "m", "u")
    expect(viewer.get_label("slice")).to_have_text("Slice 6 / 6")
    expect(page.get_by_role("dialog")).to_have_count(0)
    paused_routes[0].abort()
    expect(viewer.messages).to_contain_text("could not be opened")
    assert viewer.wait_for_image().get_grey_level(0.3, 0.3) == pytest.approx(expected_greys[first_read], abs=1)
    expect(viewer.pane.locator(".caption")).to_have_count(1)

    viewer.press_keys("Enter")
    expect(page.locator("h1")).to_be_hidden()
    with page.expect_response("**/activity/"):
        paused_routes[1].continue_()
    expect(page.locator("h1")).to_have_text("Case 2 of 2")
    viewer.wait_for_image().press_keys("2")
    expect(viewer.save_status).to_have_text("1 of 12 saved")
    assert viewer.get_grey_level(0.3, 0.3) == pytest.approx(expected_greys[second_read], abs=1)
    assert (get_stored_answers(first_read), get_stored_answers(second_read)) == (
        first_read_answers,
        {viewer.get_item_keys()[0]: 2},
    )
    first_read.refresh_from_db()
    assert first_read.slices_seen == [0, 3]


def test_a_case_excluded_while_its_page_loads_shows_a_message_and_continues_to_the_next(
    open_read, reads, study_fixture, page
):
    def exclude_case_and_continue(route):
        exclude_case(reads[0].case, study_fixture.coordinator, reason="Consent withdrawn")
        route.continue_()

    page.route("**/pixels/", exclude_case_and_continue, times=1)
    with page.expect_response("**/pixels/") as pixels_response:
        viewer = open_read(reads[0], page)
    assert pixels_response.value.status == 410
    viewer.expect_no_image("The coordinator has taken that case out of the study.")
    expect(page.get_by_role("button", name="Cannot read")).to_be_disabled()
    assert "Consent" not in page.content()
    viewer.go_to_next_case()
    assert viewer.fetch_read_payload()["id"] == str(reads[1].id)
