import csv
import io
from dataclasses import replace

import numpy as np
import pytest
from scipy import stats
from skimage.metrics import peak_signal_noise_ratio, structural_similarity

from analysis import plans, runs
from imaging.image_measures import compute_patch_statistics, compute_similarity, estimate_noise_and_cnr
from imaging.modalities import BRAIN_WINDOW
from imaging.volume import Volume
from readerstudy.design.protocol_templates import QUALITY_ITEMS
from readerstudy.jobs import job_queue
from readerstudy.models import Job, Series
from readerstudy.records import integrity
from tests.factories import add_case, create_study_fixture, finish_study, make_head_volume, start_launch


def add_noise(volume, deviation):
    return volume.replace_voxels(volume.voxels + np.random.default_rng(1).normal(0, deviation, volume.voxels.shape))


def test_ssim_and_psnr_equal_those_of_scikit_image_over_the_anatomy():
    reference = make_head_volume(0, (3, 64, 64))
    volume, mask = add_noise(reference, 12), reference.voxels > -500
    measures = compute_similarity(volume, reference, BRAIN_WINDOW)
    for prefix, (low, high, maximum) in {"": (-1000, reference.voxels.max(), None), "window_": (0, 80, 80)}.items():
        first, second = (scan.voxels.clip(low, maximum).astype(float) - low for scan in (volume, reference))
        data_range = float(high - low)
        maps = [
            structural_similarity(*pair, data_range=data_range, full=True)[1]
            for pair in zip(first, second, strict=True)
        ]
        assert measures[f"{prefix}ssim"] == pytest.approx(np.array(maps)[mask].mean(), abs=1e-4)
        expected_psnr = peak_signal_noise_ratio(second[mask], first[mask], data_range=data_range)
        assert measures[f"{prefix}psnr"] == pytest.approx(expected_psnr, abs=1e-3)
    assert (measures["rmse"], measures["mae"]) == pytest.approx((12, 12 * np.sqrt(2 / np.pi)), rel=0.03)


@pytest.mark.parametrize(("modality", "background"), [("CT", -1000), ("MR", 0)])
def test_automatic_noise_and_cnr_recover_known_values(modality, background):
    voxels = np.full((4, 120, 120), background, np.float32)
    voxels[:, 12:108, 12:60], voxels[:, 12:108, 60:108] = 50, 62
    clean = Volume(voxels, np.diag([0.5, 0.5, 5, 1]), modality)
    measures = estimate_noise_and_cnr(compute_patch_statistics(add_noise(clean, 4)), compute_patch_statistics(clean))
    assert measures == pytest.approx({"noise": 4, "cnr": 3}, rel=0.02)


def read_measure_rows(study_fixture):
    study = study_fixture.study
    run = runs.get_or_create_run(study, study_fixture.statistician, plans.get_current_plan(study))
    assert runs.count_irreproducible_results(run) == 0
    rows = csv.DictReader(io.StringIO(runs.build_run_file(run, "results.csv").decode("utf-8-sig")))
    return run, {(row["item"], row["arm"], row["statistic"]): row for row in rows if row["table"] == "measures"}


def test_results_have_the_measures_of_the_cases_whose_grids_agree(db):
    draft = create_study_fixture(case_count=0, reader_count=1, launch=False, items=QUALITY_ITEMS)
    offsets = [2, 4, 9]
    for index, offset in enumerate([*offsets, 50]):
        reference = make_head_volume(index)
        motion = reference.replace_voxels(reference.voxels + offset)
        if offset not in offsets:
            motion = replace(motion, affine=motion.affine @ np.diag([1.1, 1.1, 1, 1]))
        add_case(draft.study, f"C{index}", motion=motion, corrected=reference, reference=reference)
    job_queue.run_job(start_launch(draft.study, draft.coordinator).id)
    finish_study(draft)
    run, rows = read_measure_rows(draft)
    error = rows["mae", "motion", "mean"]
    expected = [5, *stats.t.interval(0.95, 2, 5, stats.sem(offsets)), 3]
    assert [float(error[name]) for name in ("value", "ci_low", "ci_high", "n")] == pytest.approx(expected)
    assert float(rows["mae", "corrected-motion", "mean_difference"]["value"]) == -5
    assert float(rows["ssim", "corrected", "mean"]["value"]) == pytest.approx(1)
    assert rows["psnr", "corrected", "mean"]["value"] == ""
    assert float(rows["noise", "reference", "mean"]["value"]) == pytest.approx(2, rel=0.1)
    assert "In 3 of 4 cases." in runs.build_run_file(run, "tables.tex").decode()

    # A study that was launched without measures gets them from the worker, once.
    Series.objects.update(measures=None)
    for _ in range(2):
        job_queue.run_maintenance()
        job_queue.run_queued_jobs()
    assert Job.objects.get(kind=Job.Kind.MEASURE).state == Job.State.DONE
    assert read_measure_rows(draft)[1] == rows
    assert integrity.verify_study(draft.study) == []
