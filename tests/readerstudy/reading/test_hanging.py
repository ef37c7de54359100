"""Several series per arm, common series, histories and resampling, as readers receive them."""

import re

import numpy as np
import pytest
from django.urls import reverse

from imaging.blanking import Rectangle
from imaging.volume import Volume
from readerstudy.cases.blanking import blank_case
from readerstudy.cases.overlays.store import upload_overlays
from readerstudy.common.errors import InputError
from readerstudy.core import storage
from readerstudy.launch.checks import get_launch_warnings
from readerstudy.launch.launching import get_launch_errors
from readerstudy.models import Read, Series
from readerstudy.reading import blinded
from readerstudy.records import integrity
from tests.designs import launch_with_design
from tests.factories import add_case, advance_days, create_study_fixture, finish_session, get_session, score_read
from tests.frames import iter_frames
from tests.hanging import DOSE_ARMS, ITEMS, SERIES_TYPES, make_table_file, save_histories

UUID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")
LESION_MM = np.array([8, -4, 10])


def make_scan(shape, spacing, *, centre=(0, 0, 0), table_offset=(0, 0, 0), seed=0):
    """Return a cylinder with a lesion at `LESION_MM`, in a field of view about `centre`, moved by `table_offset`."""
    affine = np.diag([*spacing[::-1], 1.0])
    affine[:3, 3] = centre - (np.array(shape[::-1]) - 1) * np.array(spacing[::-1]) / 2
    points = np.moveaxis(np.indices(shape)[::-1], 0, -1) * spacing[::-1] + affine[:3, 3]
    voxels = np.where(
        np.hypot(points[..., 0], points[..., 1]) < 24, np.random.default_rng(seed).integers(0, 9, shape), -1000
    )
    voxels[np.linalg.norm(points - LESION_MM, axis=-1) < 6] = 900
    affine[:3, 3] += table_offset
    return Volume(voxels.astype(np.int16), affine, "CT")


def create_draft(**fields):
    """Return a draft whose arms differ in grid and table position, and whose series differ in coverage."""
    design = {"arms": DOSE_ARMS, "items": ITEMS, "series_types": SERIES_TYPES} | fields
    draft = create_study_fixture(case_count=0, reader_count=1, launch=False, **design)
    offset = {"table_offset": (30, -20, 100)}
    volumes = {
        "full/soft_kernel": make_scan((14, 32, 32), (4, 2, 2), seed=1),
        "full/sharp_kernel": make_scan((16, 30, 30), (2, 2, 2), centre=(2, 0, 9), seed=2),
        "low/soft_kernel": make_scan((28, 40, 40), (2, 1.5, 1.5), **offset, seed=3),
        "low/sharp_kernel": make_scan((20, 40, 40), (2, 1.5, 1.5), centre=(0, 3, 2), **offset, seed=4),
        "/prior": make_scan((10, 20, 20), (5, 3, 3), table_offset=(0, 0, -900), seed=5),
    }
    add_case(draft.study, "C001", **volumes)
    save_histories(draft.study, {"C001": "Weight loss"})
    return draft


def locate_lesion(series, viewport):
    """Return the lesion's centre in the millimetres of the read's first image, as the viewer computes it."""
    slice_index, row, column = np.argwhere(storage.load_volume(series.display).voxels > 450).mean(axis=0)
    steps, placement = viewport["image"]["steps"], viewport["placement"]
    local_position = np.array([slice_index, row, column]) @ [steps["slice"], steps["row"], steps["column"]]
    return placement["origin"] + local_position @ placement["axes"]


def iterate_reads(draft):
    for session in draft.reader.memberships.get().sessions.all():
        yield from get_session(draft.reader, session.number).reads.all()
        finish_session(get_session(draft.reader, session.number), lambda read, item: 1)
        advance_days(14)


def test_no_series_window_history_or_layout_reveals_the_arm(db, client):
    draft = launch_with_design(create_draft(), side_by_side=("full", "low"))
    client.force_login(draft.reader)
    pages, streams = [], set()
    for read in iterate_reads(draft):
        payload = client.get(reverse("readerstudy:api-read", args=[read.id])).json()
        page = client.get(payload["page_url"]).text
        assert not re.search("Fulldose|Lowdose|C001", page)
        pages.append(re.sub(r"Session \d", "", UUID.sub("", page)))
        assert payload["history"] == "Weight loss"
        for viewport, url in zip(payload["viewports"], payload["pixels_urls"], strict=True):
            frames = [(index, len(frame)) for index, _, frame in iter_frames(client.get(url).getvalue())]
            streams.add(str([viewport["series_index"], viewport["image"], viewport["placement"], frames]))
    assert pages[0] == pages[1]
    assert len(streams) == len(SERIES_TYPES)
    assert [(viewport["label"], viewport["compared_index"]) for viewport in payload["viewports"]] == [
        *(("Left image · Soft kernel", 0), ("Left image · Sharp kernel", 0)),
        *(("Right image · Soft kernel", 1), ("Right image · Sharp kernel", 1), ("Prior", None)),
    ]
    assert [viewport["image"]["windows"][0]["name"] for viewport in payload["viewports"][:2]] == ["Soft tissue", "Lung"]
    assert integrity.verify_study(draft.study) == []


def fetch_read_descriptions(client, draft):
    """Return, by arm key, each read's page and the lengths of its frames, without ids and the session's number."""
    client.force_login(draft.reader)
    descriptions = {}
    for read in iterate_reads(draft):
        payload = client.get(reverse("readerstudy:api-read", args=[read.id])).json()
        page = re.sub(r"Session \d", "", UUID.sub("", client.get(payload["page_url"]).text))
        streams = [client.get(url).getvalue() for url in payload["pixels_urls"]]
        descriptions[read.arms[0].key] = page, [len(frame) for stream in streams for _, _, frame in iter_frames(stream)]
        if payload["lock_url"]:
            score_read(read, lambda read, item: 1)
            client.post(payload["lock_url"])
    return descriptions


def test_neither_an_overlay_nor_a_percentile_window_reveals_the_arm_under_it(db, client):
    aided_arms = [
        {"key": f"{key}_aided", "name": f"{key} with AI", "overlay": "sequential", "images_from": key}
        for key in ("full", "low")
    ]
    windows = [{"name": "Automatic", "low": 60, "high": 99.9}]
    series_types = [series_type | {"windows": windows} for series_type in SERIES_TYPES]
    draft = create_draft(arms=DOSE_ARMS + aided_arms, series_types=series_types)
    for arm_key in ("full_aided", "low_aided"):
        upload_overlays(draft.study, draft.coordinator, arm=arm_key, table=make_table_file("case,score\nC001,0.625"))
    descriptions = fetch_read_descriptions(client, launch_with_design(draft))
    assert descriptions["full"] == descriptions["low"]
    assert descriptions["full_aided"] == descriptions["low_aided"]
    assert ["0.625" in descriptions[arm_key][0] for arm_key in ("full", "full_aided")] == [False, True]


def test_neither_the_window_nor_the_matrix_of_a_radiograph_reveals_its_arm(db, client):
    def make_radiograph(seed):
        """The second arm has twice the matrix size, values and window."""
        factor = seed + 1
        pixels = factor * np.random.default_rng(seed).integers(0, 1000, (1, 40 * factor, 30 * factor), np.int16)
        fields = {"WindowCenter": 500 * factor, "WindowWidth": 800 * factor}
        return Volume(pixels, np.diag([1 / factor, 1 / factor, 1, 1]), "DX", fields=fields)

    design = {"modality": "DX", "arms": DOSE_ARMS, "items": ITEMS}
    study_fixture = create_study_fixture(case_count=1, reader_count=1, volume=make_radiograph, **design)
    descriptions = fetch_read_descriptions(client, study_fixture)
    assert descriptions["full"] == descriptions["low"]


@pytest.mark.parametrize("grid", ["fit", "native"])
def test_a_lesion_has_one_position_in_all_series_of_each_arm(db, grid):
    draft = launch_with_design(create_draft(grid=grid))
    for read in iterate_reads(draft):
        viewports = blinded.serialize_read(read)["viewports"]
        soft, sharp, prior = map(locate_lesion, read.shown_series, viewports)
        assert sharp == pytest.approx(soft, abs=1.5)
        assert prior == pytest.approx(soft, abs=4)


def test_two_kernels_on_one_source_grid_get_one_display_grid(db):
    draft = create_draft()
    for series in Series.objects.filter(series_type__position=0):
        Series.objects.filter(arm=series.arm, series_type__position=1).update(image=series.image)
    for read in iterate_reads(launch_with_design(draft)):
        soft, sharp, _ = blinded.serialize_read(read)["viewports"]
        assert (soft["placement"], soft["image"] | {"windows": []}) == (
            sharp["placement"],
            sharp["image"] | {"windows": []},
        )
        assert len({series.display["sha256"] for series in read.shown_series[:2]}) == 1


def test_without_resampling_the_voxels_are_kept_and_the_check_lists_the_differences(db):
    draft = create_draft(grid="native")
    warnings = {warning.kind: warning.cases for warning in get_launch_warnings(draft.study)}
    assert warnings["slice spacing"] == {"C001": "Fulldose (Soft kernel) 4 mm, Lowdose (Soft kernel) 2 mm"}
    assert warnings.keys() >= {"number of slices", "matrix size", "pixel size"}
    launch_with_design(draft)
    for series in Series.objects.all():
        assert np.array_equal(storage.load_volume(series.display).voxels, storage.load_volume(series.image).voxels)


def test_launch_requires_every_series_and_reports_missing_histories(db):
    draft = create_draft()
    add_case(draft.study, "C002", **{"full/soft_kernel": make_scan((4, 30, 30), (4, 2, 2))})
    assert get_launch_errors(draft.study) == [
        f"The {name} is missing for C002."
        for name in (
            "Fulldose (Sharp kernel) arm",
            "Lowdose (Soft kernel) arm",
            "Lowdose (Sharp kernel) arm",
            "Prior series",
        )
    ]
    assert {warning.kind: warning.cases for warning in get_launch_warnings(draft.study)}["missing history"] == {
        "C002": ""
    }
    assert not Read.objects.exists()


def test_blanking_changes_one_series_type_in_all_arms(db):
    draft = create_draft()
    case, rectangle = draft.study.cases.get(), Rectangle(40, 40, 60, 60)
    old_hashes = list(case.series.values_list("image__sha256", flat=True))
    with pytest.raises(InputError, match="choose the series type"):
        blank_case(case, draft.coordinator, rectangle)
    blank_case(case, draft.coordinator, rectangle, series_type="Sharp kernel")
    changed_series = case.series.exclude(image__sha256__in=old_hashes)
    assert [series.series_type.name for series in changed_series] == ["Sharp kernel"] * 2


def test_the_case_pages_show_each_series_once(db, client):
    draft = launch_with_design(create_draft())
    client.force_login(draft.coordinator)
    assert "Missing" not in client.get(reverse("readerstudy:cases", args=[draft.study.id])).text
    page = client.get(reverse("readerstudy:case", args=[draft.study.id, "C001"])).text
    assert (page.count("data-src"), "Weight loss" in page) == (5, True)
    for url in re.findall(r'data-src="(.*?)"', page):
        assert client.get(url, {"window": "Liver"}).status_code == 200
