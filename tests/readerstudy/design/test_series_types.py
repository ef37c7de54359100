from dataclasses import replace

import numpy as np
import pytest
from django.urls import reverse

from imaging.modalities import CT, MR
from readerstudy.common.errors import InputError
from readerstudy.core import storage
from readerstudy.design import protocol, studies
from readerstudy.design.windows import format_windows, parse_windows
from readerstudy.models import Series, Study
from readerstudy.reading import blinded
from readerstudy.reading.windows import get_series_windows
from tests.designs import launch_with_design
from tests.factories import create_study_fixture, create_user, get_session, make_head_volume
from tests.hanging import SERIES_TYPES

LUNG_WINDOW = {"name": "Lung", "center": -600, "width": 1500}


def test_a_study_has_one_series_type_that_matches_its_modality(db):
    coordinator = create_user("coordinator")
    study = studies.create_study(coordinator, name="Study")
    assert [(entry.name, entry.window_presets) for entry in study.series_types.all()] == [("CT", CT.window_presets)]
    study = protocol.apply_protocol(study, {"modality": "MR"}, coordinator)
    for mr_study in (study, studies.copy_study(study, coordinator)):
        series_type = mr_study.series_types.get()
        assert (series_type.name, series_type.window_presets) == ("MRI", MR.window_presets)


def test_the_viewer_and_the_case_page_use_the_windows_of_the_series_type(study_fixture, client):
    study = study_fixture.study
    study.series_types.update(windows=[LUNG_WINDOW])
    read = get_session(study_fixture.reader).reads.first()
    assert blinded.serialize_read(read)["image"]["windows"] == [LUNG_WINDOW]
    client.force_login(study_fixture.coordinator)
    page = client.get(reverse("readerstudy:case", args=[study.id, "C001"])).text
    assert (">Lung<" in page, ">Brain<" in page) == (True, False)
    picture_url = reverse("readerstudy:picture", args=[study.id, read.shown_series[0].id])
    assert [client.get(picture_url, {"window": name}).status_code for name in ("Lung", "Brain")] == [200, 404]
    case = client.get(reverse("readerstudy:api-case", args=[study.id, "C001"])).json()
    assert [series["series_type"] for series in case["series"]] == ["CT"] * 3


def test_percentile_windows_differ_by_case_and_are_equal_in_all_arms(db):
    def make_mr_volume(seed):
        volume = make_head_volume(seed)
        return replace(volume, voxels=np.abs(volume.voxels) * (10 + seed) // 10, modality="MR")

    draft = create_study_fixture(case_count=2, reader_count=1, volume=make_mr_volume, modality="MR", launch=False)
    draft.study.series_types.update(windows=[{"name": "Full range", "low": 0, "high": 100}])
    launch_with_design(draft)
    widths = set()
    for case in draft.study.cases.all():
        ((window,),) = {get_series_windows(series) for series in case.series.all()}
        first_arm_voxels = storage.load_volume(case.series.get(arm__position=0).display).voxels
        assert (window.name, window.width) == ("Full range", first_arm_voxels.max())
        widths.add(window.width)
    assert len(widths) == 2


def test_series_types_travel_in_the_protocol_and_keep_their_images_when_renamed(draft):
    study = protocol.apply_protocol(draft.study, {"series_types": SERIES_TYPES}, draft.coordinator)
    assert set(Series.objects.values_list("series_type__name", flat=True)) == {"Soft kernel"}
    entries = protocol.export_protocol(studies.copy_study(study, draft.coordinator))["series_types"]
    assert [(entry["windows"][0]["name"], entry["common"]) for entry in entries] == [
        *(("Soft tissue", False), ("Lung", False), ("Soft tissue", True))
    ]
    with pytest.raises(InputError, match="“Soft kernel” has images"):
        protocol.apply_protocol(study, {"series_types": SERIES_TYPES[1:]}, draft.coordinator)
    launch_with_design(create_study_fixture("other-", case_count=1, launch=False))
    with pytest.raises(InputError, match="its series types cannot change"):
        protocol.apply_protocol(Study.objects.get(state="open"), {"series_types": SERIES_TYPES}, draft.coordinator)


@pytest.mark.parametrize(
    ("series_types", "message"),
    [
        ([{"name": "CT", "windows": "pelvis"}], "no preset “pelvis”"),
        ([{"name": "CT", "windows": parse_windows("Lung 1500 -600")}], "needs a width and a center"),
        ([{"name": "CT", "windows": parse_windows("Lung W0 L5")}], "at least 2"),
        ([{"name": "CT", "windows": parse_windows("All 99-1%")}], "must ascend"),
        ([{"name": "CT", "windows": [LUNG_WINDOW | {"width": "wide"}]}], "must be numbers"),
        ([{"name": "CT", "common": True}], "cannot be common"),
        ([{"name": "CT"}, {"name": "Motion"}], "differ from the names of the arms"),
    ],
)
def test_invalid_series_types_are_refused(draft, series_types, message):
    with pytest.raises(InputError, match=message):
        protocol.apply_protocol(draft.study, {"series_types": series_types}, draft.coordinator)


def test_windows_are_read_back_from_their_text():
    windows = [LUNG_WINDOW, {"name": "T2 bright", "low": 0.5, "high": 99.99}, {"name": "As acquired"}]
    assert parse_windows(format_windows(windows)) == windows
    assert parse_windows("Lung w 1500, L −600") == [LUNG_WINDOW]
