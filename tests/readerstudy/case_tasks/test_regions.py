from dataclasses import replace
from uuid import uuid4

import numpy as np
import pytest
from django.urls import reverse

from analysis import plans, runs
from analysis.inputs import analyze_inputs
from readerstudy.case_tasks.regions import iterate_region_measures
from readerstudy.models import CaseAnswer
from readerstudy.records import integrity
from tests.factories import create_study_fixture, get_session, make_head_volume, score_read

NOISE_SDS = (12, 6, 12)


def make_noisy_volume(arm_index):
    """Return a head with 30 HU of brain, a 70 HU bleed and white noise. The third arm's pixels are 1.5 mm, not 1 mm."""
    size = (160, 160, 107)[arm_index]
    volume = make_head_volume(shape=(4, size, size), spacing=(5, 159 / (size - 1), 159 / (size - 1)))
    clean_voxels = np.select([volume.voxels < 0, volume.voxels < 50, volume.voxels < 500], [-1000, 30, 70], 1000)
    noise = np.random.default_rng(arm_index).normal(0, NOISE_SDS[arm_index], clean_voxels.shape)
    return replace(volume, voxels=np.round(clean_voxels + noise).astype(np.int16))


@pytest.mark.parametrize("grid", ["fit", "native"])
def test_one_pair_of_regions_gives_each_arm_its_own_unsmoothed_noise(db, client, grid):
    study_fixture = create_study_fixture(case_count=1, reader_count=1, volume=make_noisy_volume, grid=grid)
    study = study_fixture.study
    client.force_login(study_fixture.coordinator)
    payload = client.get(reverse("readerstudy:api-regions-case", args=[study.id, "C001"])).json()
    assert [viewport["label"] for viewport in payload["viewports"]] == ["Motion", "Corrected", "Reference"]
    image = payload["image"]

    def post_answer(key, value, base_version=0, request_id=None):
        body = {"item": key, "value": value, "base_version": base_version, "request_id": request_id or uuid4()}
        return client.post(payload["answers_url"], body, content_type="application/json")

    def build_circle(x, radius):
        """Return a circle on the horizontal axis. `x` and `radius` are in half widths of the image."""
        points = [
            {
                "slice": 2,
                "row": (image["rows"] - 1) * (1 + offset) / 2,
                "column": (image["columns"] - 1) * (1 + x + offset) / 2,
            }
            for offset in (-radius, radius)
        ]
        return [{"viewport": 1, "plane": "axial", "points": points}]

    request_id = uuid4()
    for _ in range(2):
        assert post_answer("signal", build_circle(0.4, 0.1), request_id=request_id).json()["version"] == 1
    assert post_answer("signal", []).status_code == 409
    assert {measures.snr for measures in iterate_region_measures(study)} == {None}
    post_answer("background", build_circle(-0.25, 0.35))
    all_measures = list(iterate_region_measures(study))
    assert [measures.arm for measures in all_measures] == ["motion", "corrected", "reference"]
    for measures, sd in zip(all_measures, NOISE_SDS, strict=True):
        assert (measures.noise, measures.snr, measures.cnr) == pytest.approx((sd, 70 / sd, 40 / sd), rel=0.08)
    score_read(get_session(study_fixture.reader).reads.first())
    results = analyze_inputs(runs.build_inputs(study, plans.get_current_plan(study))).results
    assert results.get("measures", "region_cnr", "corrected", "mean").value == all_measures[1].cnr
    assert "done" in client.get(payload["session_url"]).text

    post_answer("unreadable", "Streaks")
    assert (list(iterate_region_measures(study)), integrity.verify_study(study)) == ([], [])
    CaseAnswer.objects.filter(key="signal").update(derived=[])
    assert integrity.verify_study(study) == ["The stored answers differ from those in the trail."]
