import numpy as np
import pytest
from django.urls import reverse

from imaging.blanking import Rectangle, blank_rectangle
from imaging.grid import reorient_for_display
from imaging.survey import compute_survey
from imaging.volume import Volume
from readerstudy.core import storage
from readerstudy.launch import launching
from readerstudy.models import Job, Series
from tests.burned_in_text import burn_in_text
from tests.confirmation_page import submit_confirmation
from tests.factories import create_study_fixture, make_head_volume

RECTANGLE_EDGES = {"left": 0, "top": 0, "right": 60, "bottom": 12}


@pytest.mark.parametrize("slice_indices", [None, np.array([0, 1, 2, 4.5])])
@pytest.mark.parametrize(
    "axis_vectors", [np.diag([1, 1, 5]), np.diag([-1, -1, -5]), [[0, -1, 0], [1, 0, 2], [0, 0, 5]]]
)
def test_the_rectangle_is_in_displayed_coordinates_however_the_file_is_stored(axis_vectors, slice_indices):
    affine = np.eye(4)
    affine[:3, :3] = axis_vectors
    volume = Volume(np.zeros((4, 10, 10), np.int16), affine, "CT", slice_indices)

    blanked_volume = blank_rectangle(volume, Rectangle(10, 25, 50, 40), (0.25, 0.5))

    expected = np.zeros((4, 10, 10))
    expected[1, 2:4, 1:5] = -1000
    assert (reorient_for_display(blanked_volume).voxels == expected).all()
    assert not volume.voxels.any()


@pytest.fixture
def draft(transactional_db, client, settings, tmp_path):
    def make_volume(seed):
        return burn_in_text(make_head_volume(seed, shape=(3, 128, 128), spacing=(5, 2, 2)), 1, "DOE^JANE", (1, 0))

    settings.HOME = tmp_path
    study_fixture = create_study_fixture(case_count=1, volume=make_volume, launch=False)
    Series.objects.update(survey=compute_survey(make_volume(0)))
    client.force_login(study_fixture.coordinator)
    return study_fixture


def post_blanking(client, draft, **fields):
    url = reverse("readerstudy:api-blanking", args=[draft.study.id, "C001"])
    return client.post(url, RECTANGLE_EDGES | fields, content_type="application/json")


def test_blanking_removes_the_text_from_every_arm_and_from_the_disk(client, draft):
    old_series = list(Series.objects.all())
    old_arrays = [storage.load_volume(series.image).voxels.copy() for series in old_series]
    assert "burned-in text" in [finding.kind for finding in launching.get_launch_warnings(draft.study)]

    assert "cannot be undone" in client.get(reverse("readerstudy:api-blanking", args=[draft.study.id, "C001"])).text
    assert post_blanking(client, draft, slice_number=2).status_code == 200

    for original_series, expected in zip(old_series, old_arrays, strict=True):
        series = Series.objects.get(id=original_series.id)
        expected[1, :16, :77] = -1000
        assert (storage.load_volume(series.image).voxels == expected).all()
        assert series.fingerprint == original_series.fingerprint
        assert not storage.get_volume_path(original_series.image).exists()
    assert "burned-in text" not in [finding.kind for finding in launching.get_launch_warnings(draft.study)]
    assert draft.study.events.get(action="pixels blanked").detail == RECTANGLE_EDGES | {"case": "C001", "slice": 2}


def test_a_rejected_blanking_reports_its_cause_and_changes_nothing(client, draft):
    old_images = list(Series.objects.values_list("image"))
    for fields, message in [
        ({"right": 0}, "left < right"),
        ({"slice_number": 4}, "slices 1 to 3, not 4"),
    ]:
        assert message in post_blanking(client, draft, **fields).json()["detail"]
    Job.objects.create(kind="correct", study=draft.study)
    assert "job in progress" in post_blanking(client, draft).json()["detail"]
    assert list(Series.objects.values_list("image")) == old_images


def test_blanking_is_rejected_if_the_images_changed_after_they_were_shown(client, draft):
    page_url, form_url, api_url = (
        reverse(f"readerstudy:{route}", args=[draft.study.id, "C001"])
        for route in ("case", "blank-case", "api-blanking")
    )
    page, stale_etag = client.get(page_url), client.get(api_url)["ETag"]
    stale_version = page.context["blanking_form"]["based_on"].value()
    assert f'name="based_on" value="{stale_version}"' in page.text
    Series.objects.filter(arm__key="corrected").delete()
    expected = list(Series.objects.values_list("image"))
    confirmation_page = client.post(form_url, RECTANGLE_EDGES | {"based_on": stale_version})
    assert "someone changed the images" in submit_confirmation(client, confirmation_page).text
    assert client.post(api_url, RECTANGLE_EDGES, "application/json", HTTP_IF_MATCH=stale_etag).status_code == 409
    assert list(Series.objects.values_list("image")) == expected
    assert (
        client.post(api_url, RECTANGLE_EDGES, "application/json", HTTP_IF_MATCH=client.get(api_url)["ETag"]).status_code
        == 200
    )


def test_the_case_page_blanks_only_after_a_confirmation(client, draft):
    old_images = list(Series.objects.values_list("image"))
    url = reverse("readerstudy:blank-case", args=[draft.study.id, "C001"])

    page = client.post(url, RECTANGLE_EDGES | {"slice_number": 2})
    assert ("cannot be undone" in page.text, list(Series.objects.values_list("image"))) == (True, old_images)
    submit_confirmation(client, page)

    assert draft.study.events.get(action="pixels blanked").detail == RECTANGLE_EDGES | {"case": "C001", "slice": 2}
