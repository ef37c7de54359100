"""A read can have any number of viewports."""

import csv
import io
from uuid import uuid4

import numpy as np
import pytest
from django.urls import reverse

from readerstudy.core import storage
from readerstudy.reading.answers import save_answer
from readerstudy.records import exports, integrity
from tests.designs import launch_with_design
from tests.factories import get_session
from tests.frames import decode_volume

pytestmark = pytest.mark.postgresql

ARM_KEYS = ["reference", "motion", "corrected"]


@pytest.fixture
def read(draft):
    """A side-by-side read that shows the arms `ARM_KEYS`, in that order."""
    launch_with_design(draft, items=[], side_by_side=("motion", "reference"))
    read = get_session(draft.reader).reads.first()
    read.viewports.all().delete()
    for position, arm_key in reversed(list(enumerate(ARM_KEYS))):
        read.viewports.create(position=position, series=read.case.series.get(arm__key=arm_key))
    return read


def test_each_viewport_serves_its_volume(draft, read, client):
    client.force_login(draft.reader)
    urls = client.get(reverse("readerstudy:api-read", args=[read.id])).json()["pixels_urls"]
    for url, arm_key in zip(urls, ARM_KEYS, strict=True):
        voxels = storage.load_volume(read.case.series.get(arm__key=arm_key).display).voxels
        assert np.array_equal(decode_volume(client.get(url).getvalue(), *voxels.shape[1:]), voxels)
    assert client.get(reverse("readerstudy:api-viewport-pixels", args=[read.id, 3])).status_code == 404


@pytest.mark.parametrize("name", ["reads", "schedule"])
def test_an_export_has_one_row_per_read_with_all_of_its_arms(draft, read, name):
    content = exports.export_csv(draft.study, name, draft.coordinator)
    rows = list(csv.DictReader(io.StringIO(content.decode("utf-8-sig"))))
    assert len(rows) == 2 * 3
    assert (rows[0]["case"], rows[0]["arm"], rows[0]["right_arm"]) == (read.case.label, "reference", "motion corrected")


def test_the_integrity_check_covers_the_last_viewport(draft, read):
    save_answer(read, item="unreadable", value="Blank", base_version=0, request_id=uuid4())
    assert integrity.verify_study(draft.study) == []
    read.viewports.filter(position=2).delete()
    assert integrity.verify_study(draft.study) == [
        "The stored readers, cases or arms of reads differ from those in the trail."
    ]


def test_the_overview_and_the_api_list_all_arms_of_an_unreadable_read(draft, read, client):
    save_answer(read, item="unreadable", value="Blank", base_version=0, request_id=uuid4())
    client.force_login(draft.coordinator)
    (row,) = client.get(reverse("readerstudy:api-unreadable", args=[draft.study.id])).json()["results"]
    assert (row["case"], row["arm"], row["right_arm"]) == (read.case.label, "reference", "motion corrected")
    left_arm_name, middle_arm_name, right_arm_name = (draft.study.arms.get(key=arm_key).name for arm_key in ARM_KEYS)
    page = client.get(reverse("readerstudy:study", args=[draft.study.id])).text
    assert f"{left_arm_name} on the left, {middle_arm_name}, {right_arm_name} on the right" in " ".join(page.split())
