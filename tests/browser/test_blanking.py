import numpy as np
import pytest
from django.urls import reverse
from playwright.sync_api import expect

from readerstudy.core import storage
from readerstudy.models import Series
from tests.factories import PASSWORD, create_study_fixture, make_head_volume


def test_a_rectangle_dragged_on_one_arm_is_shown_on_all_and_blanked_in_all(page, transactional_db):
    volume = make_head_volume(shape=(2, 50, 100)).replace_voxels(np.zeros((2, 50, 100), np.int16))
    study_fixture = create_study_fixture(case_count=1, volume=lambda seed: volume, launch=False)
    page.goto(reverse("readerstudy:case", args=[study_fixture.study.id, "C001"]))
    page.locator("[name=username]").fill(study_fixture.coordinator.username)
    page.locator("[name=password]").fill(PASSWORD)
    page.keyboard.press("Enter")
    page.wait_for_url("**/C001/")
    page.get_by_text("Blank burned-in text").click()
    image = page.locator(".panes img").first
    image.scroll_into_view_if_needed()
    box = image.bounding_box()
    # The image has a 2:1 aspect ratio, so it fills the middle half of its square element.
    page.mouse.move(box["x"] + 0.105 * box["width"], box["y"] + 0.2 * box["height"])
    page.mouse.down()
    page.mouse.move(box["x"] + 0.395 * box["width"], box["y"] + 0.345 * box["height"])
    page.mouse.up()
    overlays = page.locator(".blanking-overlay:visible")
    expect(overlays).to_have_count(3)
    assert overlays.first.bounding_box()["y"] == pytest.approx(box["y"] + box["height"] / 4, abs=1)

    page.get_by_role("button", name="Blank in all arms").click()
    expect(page.get_by_text("cannot be undone")).to_be_visible()
    page.get_by_role("button", name="Blank in all arms").click()

    expect(page.get_by_text("The rectangle is blanked")).to_be_visible()
    expected = volume.voxels.copy()
    expected[:, :10, 10:40] = -1000
    assert [(storage.load_volume(series.image).voxels == expected).all() for series in Series.objects.all()] == [
        True
    ] * 3
