"""Aided against unaided reading."""

import base64
import io
import zlib
from uuid import uuid4

import numpy as np
import pytest
from django.core.files.uploadedfile import SimpleUploadedFile
from django.urls import reverse
from PIL import Image

from analysis import plans, runs
from imaging.masks import Mask, resample_mask
from readerstudy.cases.overlays import parsing
from readerstudy.cases.overlays.store import upload_overlays
from readerstudy.common.errors import InputError
from readerstudy.design import protocol
from readerstudy.follow_up.copying import create_follow_up
from readerstudy.jobs import job_queue
from readerstudy.launch.checks import get_launch_warnings
from readerstudy.launch.launching import get_launch_errors
from readerstudy.models import Overlay, Read
from readerstudy.records import integrity
from tests.designs import launch_with_design
from tests.factories import (
    advance_days,
    create_study_fixture,
    create_user,
    finish_session,
    finish_study,
    get_session,
    join_study,
    make_head_volume,
    start_launch,
)
from tests.hanging import DOSE_ARMS, ITEMS, build_aided_arms, make_mask_file, make_table_file

TABLE = """Case,Score,label,box score,column_min,column_max,row_min,row_max,slice_min,slice_max
C001,0.8765,Suspicious,0.75,20,24,14,17,2,3
C002,0.8765,,,,,,,,
C003,,,,,,,,,
"""


def create_draft(overlay):
    return create_study_fixture(case_count=2, reader_count=1, launch=False, arms=build_aided_arms(overlay), items=ITEMS)


def launch_aided_study(overlay):
    draft = create_draft(overlay)
    volume = make_head_volume()
    masks = [make_mask_file("C001_mask.nii", abs(volume.voxels - 70) < 5, volume.affine)]
    upload_overlays(draft.study, draft.coordinator, table=make_table_file(TABLE), masks=masks)
    return launch_with_design(draft)


def post_answer(client, read, value, base_version=0):
    body = {"item": "nodule", "value": value, "base_version": base_version, "request_id": uuid4()}
    return client.post(reverse("readerstudy:api-answers", args=[read.id]), body, content_type="application/json")


def assert_no_overlay(response):
    assert not any(text in response.text for text in ("8765", "Suspicious", '"bits"', "With AI"))


def test_the_overlay_is_withheld_until_the_unaided_answers_are_locked(db, client):
    study_fixture = launch_aided_study("sequential")
    client.force_login(study_fixture.reader)
    (session,) = study_fixture.reader.memberships.get().sessions.all()
    assert [read.arms[0].key for read in session.reads.all()] == ["unaided", "aided"] * 2
    unaided_read, aided_read = session.reads.filter(case__label="C001")
    unaided_url, aided_url = (reverse("readerstudy:api-read", args=[read.id]) for read in (unaided_read, aided_read))
    lock_url = client.get(unaided_url).json()["lock_url"]

    assert client.post(lock_url).status_code == post_answer(client, aided_read, 1).status_code == 400
    assert post_answer(client, unaided_read, 0).status_code == 200
    aided_page = client.get(reverse("readerstudy:read", args=[aided_read.id]), follow=True)
    assert aided_page.redirect_chain == [(reverse("readerstudy:read", args=[unaided_read.id]), 302)]
    assert client.get(aided_url).status_code == 409
    for response in (
        aided_page,
        *map(client.get, (unaided_url, aided_url, reverse("readerstudy:session", args=[session.id]))),
    ):
        assert_no_overlay(response)

    assert [client.post(lock_url).status_code for _ in range(2)] == [204, 204]
    assert "locked" in post_answer(client, unaided_read, 1, base_version=1).json()["detail"]
    assert client.get(unaided_url).json()["is_locked"]
    overlay = client.get(aided_url).json()["overlay"]
    lower, upper = {"slice": 1.5, "row": 13.5, "column": 19.5}, {"slice": 3.5, "row": 17.5, "column": 24.5}
    assert overlay["boxes"] == [{"label": "Suspicious", "score": 0.75, "lower": lower, "upper": upper}]
    lesion_indices = np.argwhere(abs(make_head_volume().voxels - 70) < 5)
    assert list(overlay["mask"]["start"].values()) == lesion_indices.min(axis=0).tolist()
    mask_bytes = zlib.decompress(base64.b64decode(overlay["mask"]["bits"]))
    assert np.unpackbits(np.frombuffer(mask_bytes, np.uint8)).sum() == len(lesion_indices)
    assert post_answer(client, aided_read, 1).status_code == 200
    assert client.post(reverse("readerstudy:api-lock", args=[aided_read.id])).status_code == 400

    finish_study(study_fixture, lambda read, item: int(read.arms[0].key == "aided"))
    assert study_fixture.study.events.filter(action="answers locked").count() == 2
    assert integrity.verify_study(study_fixture.study) == []
    plan = plans.get_current_plan(study_fixture.study)
    assert (plan.baseline, plan.candidate) == ("unaided", "aided")
    assert runs.get_or_create_run(study_fixture.study, study_fixture.statistician, plan)


def test_in_separate_sessions_only_the_aided_reads_receive_the_overlay(db, client):
    study_fixture = launch_aided_study("separate")
    client.force_login(study_fixture.reader)
    for number in (1, 2):
        session = get_session(study_fixture.reader, number)
        assert sorted(read.arms[0].key for read in session.reads.all()) == ["aided", "unaided"]
        for read in session.reads.all():
            response = client.get(reverse("readerstudy:api-read", args=[read.id]))
            assert response.json()["lock_url"] is None
            if read.arms[0].key == "aided":
                assert response.json()["overlay"]["score"] == 0.8765
            else:
                assert_no_overlay(response)
                assert_no_overlay(client.get(response.json()["page_url"]))
        finish_session(session, lambda read, item: 1)
        advance_days(14)
    assert len({read.shown_series[0].display["sha256"] for read in Read.objects.all()}) == 2


def test_a_follow_up_takes_the_overlays_and_can_be_launched(db):
    source = launch_aided_study("sequential")
    study = create_follow_up(source.study, source.coordinator, name="Again")
    join_study(study, create_user("new reader"), "reader")
    assert get_launch_warnings(study) == []
    job_queue.run_job(start_launch(study, source.coordinator).id)
    displays = [
        list(Overlay.objects.filter(case__study=owner).order_by("case__label").values("display"))
        for owner in (source.study, study)
    ]
    assert displays[0] == displays[1]


@pytest.mark.parametrize(
    ("arms", "message"),
    [
        ([*DOSE_ARMS, build_aided_arms("sequential")[1] | {"images_from": "low"}], "would tell readers which arm"),
        ([*DOSE_ARMS, build_aided_arms("separate")[1]], "expected the key of an arm without overlays"),
        ([DOSE_ARMS[0], DOSE_ARMS[1] | {"overlay": "sequential"}], "give that arm's key"),
        ([DOSE_ARMS[0], DOSE_ARMS[1] | {"images_from": "full"}], "needs an overlay"),
    ],
)
def test_an_inconsistent_aided_design_is_refused(draft, arms, message):
    with pytest.raises(InputError, match=message):
        protocol.apply_protocol(draft.study, {"arms": arms}, draft.coordinator)


def test_overlays_are_uploaded_listed_and_removed_through_the_api(db, client):
    draft = create_draft("separate")
    client.force_login(draft.coordinator)
    url = reverse("readerstudy:api-overlays", args=[draft.study.id])
    assert get_launch_errors(draft.study) == ["The overlay of the With AI arm is missing for C001, C002."]
    volume, header = make_head_volume(), "case,score,x_min,x_max,y_min,y_max,z_min,z_max\n"
    distant_affine = volume.affine + np.outer([0, 0, 500, 0], [0, 0, 0, 1])
    for parts, message in [
        ({"table": make_table_file(header + "C001,1,0,9,0,9,400,409")}, "row 2: the box lies outside"),
        ({"table": make_table_file(header + "C001,1,0,9,0,9,,")}, "has no z_min, z_max"),
        ({"table": make_table_file(header + "C001,1,9,0,0,9,0,9")}, "exceeds its maximum"),
        ({"table": make_table_file("case,score\nC001,1\nC001,2")}, "another score"),
        ({"table": make_table_file("case,result\nC001,1")}, "neither a score nor a box"),
        (
            {"table": make_table_file(TABLE), "masks": make_mask_file("C001.nii", volume.voxels > 0, distant_affine)},
            "outside",
        ),
        ({"masks": SimpleUploadedFile("C001.nii", b"text")}, "not a NIfTI file"),
    ]:
        assert message in client.post(url, parts).json()["detail"]
    assert not Overlay.objects.exists()
    assert client.post(url, {"table": make_table_file(TABLE)}).json() == {
        "cases": ["C001", "C002"],
        "unmatched": ["C003"],
    }
    client.post(url, {"masks": make_mask_file("c001.nii", volume.voxels > 0, volume.affine)})
    assert [(row["score"], row["box_count"], row["has_mask"]) for row in client.get(url).json()] == [
        (0.8765, 1, True),
        (0.8765, 0, False),
    ]
    assert get_launch_errors(draft.study) == []
    with pytest.raises(InputError, match="has overlays"):
        protocol.apply_protocol(draft.study, {"arms": build_aided_arms("")[:1]}, draft.coordinator)
    assert (client.delete(url).status_code, Overlay.objects.count()) == (204, 0)


def test_a_mask_between_the_centres_of_thick_slices_is_still_shown():
    affine = np.eye(4)
    affine[:3, 3] = 4, 6, 12
    mask = resample_mask(Mask(np.ones((1, 2, 2), bool), affine), np.diag([0.5, 0.5, 5, 1]), [10, 40, 40])
    assert (mask.affine[2, 3], len(mask.voxels), mask.voxels.any()) == (2, 1, True)


def test_a_radiographs_mask_is_a_png_of_its_size():
    image = {"modality": "DX", "shape": [1, 4, 6], "affine": np.diag([0.1, 0.1, 1, 1]).tolist(), "slice_indices": None}
    pixels, file = np.zeros((4, 6), np.uint8), io.BytesIO()
    pixels[1:3, 4] = 255
    Image.fromarray(pixels).save(file, "PNG")
    mask = parsing.read_mask(SimpleUploadedFile("C001.png", file.getvalue()), image)
    assert (mask.voxels.shape, mask.affine[:2, 3].tolist()) == ((1, 2, 1), [0.4, 0.1])
    with pytest.raises(InputError, match="6×4 pixels, and the image 4×6"):
        parsing.read_mask(SimpleUploadedFile("C001.png", file.getvalue()), image | {"shape": [1, 6, 4]})
