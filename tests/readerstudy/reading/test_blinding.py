import io
import re
from uuid import uuid4

import numpy as np
import pytest
from django.urls import reverse
from django.utils import timezone
from PIL import Image

from readerstudy.core import storage
from readerstudy.design import examples
from readerstudy.design.examples import ScalePoint
from readerstudy.design.protocol_templates import QUALITY_ITEMS
from readerstudy.models import Read, Series
from tests.designs import DETECTION_ITEMS, RANKING_ITEM, launch_with_design
from tests.factories import advance_days, create_study_fixture, finish_session, get_session, make_head_volume
from tests.frames import decode_volume, iter_frames

UUID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")
CSRF_TOKEN = re.compile(r'(csrfmiddlewaretoken" value=")\w+')


def make_scanner_specific_volume(seed):
    """Return a head volume whose shape and spacing differ for the reference arm (`seed % 3 == 2`)."""
    return make_head_volume(seed, (14, 48, 40), (2.5, 3, 3)) if seed % 3 == 2 else make_head_volume(seed)


@pytest.fixture
def reader_responses(db, client):
    """(responses by read, all responses) for one reader over a complete study. Session 4 is side by side."""
    study_fixture = create_study_fixture(volume=make_scanner_specific_volume, reader_count=1, launch=False)
    launch_with_design(study_fixture, side_by_side=("corrected", "reference"))
    client.force_login(study_fixture.reader)
    responses_by_read, responses = {}, []
    for number in (1, 2, 3, 4):
        session = get_session(study_fixture.reader, number)
        responses += [client.get(reverse("readerstudy:session", args=[session.id])), client.get("/")]
        responses.append(client.get(reverse("readerstudy:study", args=[study_fixture.study.id])))
        for read in session.reads.all():
            read_response = client.get(reverse("readerstudy:api-read", args=[read.id]))
            volume_responses = [client.get(url) for url in read_response.json()["pixels_urls"]]
            responses_by_read[read] = read_response, volume_responses
            responses += [client.get(read_response.json()["page_url"]), read_response, *volume_responses]
        finish_session(session)
        for route in ("read", "api-pixels", "api-right-pixels"):
            responses.append(client.get(reverse(f"readerstudy:{route}", args=[read.id])))
            assert responses[-1].status_code == (404 if route == "api-right-pixels" and number < 4 else 423)
        advance_days(14)
    return responses_by_read, responses


def test_no_response_to_a_reader_identifies_an_arm_case_or_volume(reader_responses):
    _, responses = reader_responses
    identifiers = {"corrected", "reference"}
    for series in Series.objects.all():
        identifiers |= {series.id.hex, str(series.id), str(series.case_id), str(series.arm_id), f"{series.case.label}"}
        identifiers |= {series.image["sha256"][:12], series.display["sha256"][:12], series.fingerprint[:12]}
        identifiers.add(series.display["frames"]["sha256"][:12])
    for response in responses:
        text = str(response.headers) + ("" if response.streaming else CSRF_TOKEN.sub("", response.text))
        assert not [identifier for identifier in identifiers if re.search(rf"\b{identifier}", text)]
        assert not re.search(r"\bmotion\b(?! artifacts)", text, re.IGNORECASE)
        assert response["Cache-Control"] == "no-store"
        assert not {"ETag", "Last-Modified", "Content-Disposition"} & set(response.headers)


def test_the_arms_of_a_case_differ_only_in_voxel_values_alone_or_side_by_side(reader_responses):
    descriptions, streams = {}, {}
    for read, (response, volumes) in reader_responses[0].items():
        payload = response.json()
        for schedule_field in ("position", "session_title", "previous", "next"):
            del payload[schedule_field]
        compared_payload = payload["image"] if read.is_side_by_side else payload
        descriptions.setdefault(read.case_id, set()).update(
            {UUID.sub("", str(compared_payload)), str(payload["image"])}
        )
        for volume in volumes:
            lengths = [(index, len(frame)) for index, _, frame in iter_frames(volume.getvalue())]
            streams.setdefault(read.case_id, []).append(str((volume.headers, lengths)))
    # Each case has exactly two distinct strings: the read payload and its image payload.
    assert [len(variants) for variants in descriptions.values()] == [2] * 3
    assert [(len(variants), len(set(variants))) for variants in streams.values()] == [(5, 1)] * 3


def test_the_next_read_link_exposes_only_fields_of_that_reads_payload(reader_responses):
    payloads_by_url = {
        payload["api_url"]: payload for payload in (response.json() for response, _ in reader_responses[0].values())
    }
    next_links = [payload["next"] for payload in payloads_by_url.values() if payload["next"]]
    assert next_links
    for next_link in next_links:
        assert next_link == {
            key: payloads_by_url[next_link["api_url"]][key]
            for key in ("page_url", "api_url", "pixels_urls", "image", "viewports")
        }


def test_a_side_by_side_page_is_identical_whichever_arm_is_on_the_left(db, client):
    study_fixture = create_study_fixture(
        volume=make_scanner_specific_volume, case_count=1, reader_count=2, launch=False
    )
    launch_with_design(study_fixture, items=[], side_by_side=("corrected", "reference"))
    pages = {}
    for reader in study_fixture.readers:
        client.force_login(reader)
        read = get_session(reader).reads.get()
        pages[read.arms[0].key] = UUID.sub("", client.get(reverse("readerstudy:read", args=[read.id])).text)
    assert pages["corrected"] == pages["reference"]


def test_a_volume_has_a_different_random_url_in_each_read(study_fixture):
    reads = Read.objects.filter(viewports__series=Series.objects.first())
    assert len({read.id for read in reads}) == len(study_fixture.readers)
    assert {read.id.version for read in reads} == {4}


def test_each_url_serves_the_scheduled_volume(reader_responses):
    for read, (_, volumes) in reader_responses[0].items():
        for series, volume in zip(read.shown_series, volumes, strict=True):
            voxels = storage.load_volume(series.display).voxels
            assert np.array_equal(decode_volume(volume.getvalue(), *voxels.shape[1:]), voxels)


@pytest.mark.parametrize(
    "corrupt_file",
    [
        lambda path: path.write_bytes(path.read_bytes()[:-2] + b"\x01\x02"),
        lambda path: path.write_bytes(path.read_bytes()[:-1]),
        lambda path: path.unlink(),
    ],
    ids=["changed", "cut short", "missing"],
)
def test_a_corrupt_image_returns_503_without_its_file_name(study_fixture, client, corrupt_file):
    read = get_session(study_fixture.reader).reads.first()
    path = storage.get_frames_path(read.shown_series[0].display["frames"])
    corrupt_file(path)
    client.force_login(study_fixture.reader)
    response = client.get(reverse("readerstudy:api-pixels", args=[read.id]))
    assert response.status_code == 503
    assert "damaged" in response.text
    assert path.stem[:12] not in response.text


def test_items_examples_and_measured_shapes_are_the_same_in_every_arm_and_ranking_layout(db, client):
    study_fixture = create_study_fixture(
        volume=make_scanner_specific_volume, case_count=1, reader_count=3, launch=False
    )
    png = io.BytesIO()
    Image.new("L", (2, 2)).save(png, "PNG")
    examples.change_examples(
        study_fixture.study, study_fixture.coordinator, {ScalePoint("sharpness", 1): png.getvalue()}
    )
    arm_keys, items = list(study_fixture.study.get_arm_names()), [*QUALITY_ITEMS, *DETECTION_ITEMS]
    launch_with_design(study_fixture, items=items, side_by_side=arm_keys, side_by_side_item=RANKING_ITEM)
    points = [{"slice": 2, "row": index, "column": index} for index in (10.5, 20.5)]
    body = {"item": "density", "value": [{"plane": "axial", "points": points}], "base_version": 0}
    for session_number in (1, 4):
        pages, first_arms = set(), set()
        for reader in study_fixture.readers:
            client.force_login(reader)
            reader.memberships.get().sessions.filter(number=session_number).update(opens_at=timezone.now())
            read = get_session(reader, session_number).reads.get()
            if not read.is_side_by_side:
                url = reverse("readerstudy:api-answers", args=[read.id])
                assert client.post(url, body | {"request_id": uuid4()}, "application/json").status_code == 200
            page = client.get(reverse("readerstudy:read", args=[read.id]))
            assert page.status_code == 200
            # The mean and the SD are those of the voxels that the reader is sent.
            pages.add(re.sub(r'"(mean|sd)": [-\d.]+', "", UUID.sub("", page.text)))
            first_arms.add(read.arms[0].key)
        assert (len(pages), first_arms) == (1, set(arm_keys))
