"""One PyTorch denoiser as an ONNX file, a program and finished images, from screening to a study's report."""

import csv
import json
import warnings

import numpy as np
import pytest
import torch
from django.core.management import call_command
from django.urls import reverse

from analysis import plans, runs
from correction import arms, registry
from imaging.files import read_volume, write_volume
from readerstudy.cases.importing.local import import_from_path
from readerstudy.core import storage
from readerstudy.design.protocol_templates import CORRECTED_ARM, MOTION_ARM, QUALITY_ITEMS, REFERENCE_ARM
from readerstudy.jobs import job_queue
from readerstudy.models import Series
from readerstudy.records import integrity
from tests.correction.networks import write_program
from tests.factories import create_study_fixture, finish_study, start_launch
from tests.mr_scans import make_abdomen_volume

# Multiples of 1/16 keep float32 arithmetic on integers exact. The asymmetry exposes a transposition or flip.
KERNEL = [[1 / 16, 3 / 16, 0], [2 / 16, 5 / 16, 1 / 16], [1 / 16, 2 / 16, 1 / 16]]
MAX_CHANGE = 24
# The same network in NumPy, because importing torch would take seconds for each scan.
PROGRAM_SOURCE = f"""
import nibabel, numpy as np
image = nibabel.load(sys.argv[1])
slices = image.get_fdata().T
windows = np.lib.stride_tricks.sliding_window_view(np.pad(slices, [(0, 0), (1, 1), (1, 1)]), (3, 3), (1, 2))
output = slices + ((windows * {KERNEL}).sum((3, 4)) - slices).clip(-{MAX_CHANGE}, {MAX_CHANGE})
nibabel.save(nibabel.Nifti1Image(output.T, image.affine), sys.argv[2])
"""
OWN_ARMS = ("network", "program", "finished")


class Denoiser(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.convolution = torch.nn.Conv2d(1, 1, 3, padding=1, bias=False)
        self.convolution.weight.data = torch.tensor([[KERNEL]])

    def forward(self, slices):
        return slices + (self.convolution(slices) - slices).clamp(-MAX_CHANGE, MAX_CHANGE)


def denoise_file(input_path, output_path):
    volume = read_volume(input_path)
    with torch.no_grad():
        output = Denoiser()(torch.tensor(volume.voxels, dtype=torch.float32)[:, None])
    write_volume(volume.replace_voxels(output[:, 0].numpy()), output_path)


@pytest.fixture
def network_path(tmp_path):
    """The denoiser, exported as docs/own-models.md shows."""
    path = tmp_path / "denoiser.onnx"
    free_axes = {"scan": {0: "batch", 2: "height", 3: "width"}}
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
        torch.onnx.export(
            Denoiser().eval(),
            torch.zeros(1, 1, 64, 64),
            path,
            input_names=["scan"],
            dynamic_axes=free_axes,
            dynamo=False,
        )
    return path


@pytest.fixture
def cases_directory(tmp_path):
    for seed in (0, 1):
        volume = make_abdomen_volume(seed, slice_count=3, size=96)
        clean = volume.voxels * (800 / volume.voxels.max())
        noisy = abs(clean + np.random.default_rng(seed).normal(0, 20, clean.shape))
        for arm, voxels in (("reference", clean), ("motion", noisy)):
            write_volume(volume.replace_voxels(voxels.astype(np.int16)), tmp_path / f"cases/case{seed}/{arm}.nii")
    return tmp_path / "cases"


def test_a_network_and_its_finished_images_are_screened_alike(network_path, cases_directory, tmp_path):
    scan_path, options = cases_directory / "case0/reference.nii", {"degradation": "noise"}
    call_command("evaluate", scan_path, write_inputs=tmp_path / "inputs", **options)
    for path in (tmp_path / "inputs").iterdir():
        denoise_file(path, tmp_path / "results" / path.name)
    figures, verdicts = [], []
    for name, model in {"onnx": {"model": network_path}, "images": {"results": tmp_path / "results"}}.items():
        call_command("evaluate", scan_path, out=tmp_path / name, name="denoiser", **model, **options)
        rows = csv.DictReader((tmp_path / name / "figures.csv").read_text("utf-8-sig").splitlines())
        figures.append({row["figure"]: float(row["value"]) for row in rows if row["value"]})
        verdicts.append(json.loads((tmp_path / name / "verdicts.json").read_text())["denoiser"])
    assert figures[0] == pytest.approx(figures[1], abs=1e-3)
    assert figures[0]["error_cut"] != 0
    assert verdicts[0] == verdicts[1] is not None


@pytest.mark.extended
def test_the_three_ways_give_the_same_voxels_and_are_read_beside_the_bundled_model(
    db, client, settings, network_path, cases_directory, tmp_path
):
    settings.HOME = tmp_path / "home"
    own_arms = [{"key": key, "name": key.capitalize(), "role": "corrected"} for key in OWN_ARMS]
    design = {"modality": "MR", "arms": [MOTION_ARM, CORRECTED_ARM, *own_arms, REFERENCE_ARM], "items": QUALITY_ITEMS}
    draft = create_study_fixture(case_count=0, launch=False, **design)
    study, coordinator = draft.study, draft.coordinator
    client.force_login(coordinator)

    arms.declare_imported_arm(study, coordinator, arm="finished", model_name="Denoiser", model_version="1.0")
    for directory in cases_directory.iterdir():
        denoise_file(directory / "motion.nii", directory / "finished.nii")
    import_from_path(study, cases_directory)
    network = client.post(reverse("correction:api-models"), {"file": network_path.open("rb")}).json()
    call_command("add_model", "Denoiser script", run=write_program(tmp_path / "denoise.py", PROGRAM_SOURCE))
    program = registry.find_card("Denoiser script")
    for arm, sha256 in {"corrected": None, "network": network["sha256"], "program": program.sha256}.items():
        arms.start_correction(study, coordinator, arm=arm, model_sha256=sha256)
    job_queue.run_queued_jobs()

    for case in study.cases.all():
        voxels = {series.arm.key: storage.load_volume(series.image).voxels for series in case.series.all()}
        assert [np.array_equal(voxels[arm], voxels["finished"]) for arm in (*OWN_ARMS, "motion")] == [True] * 3 + [
            False
        ]
    for arm in ("corrected", *OWN_ARMS):
        page = client.get(reverse("correction:review", args=[study.id, case.label]), {"arm": arm}).text
        assert Series.objects.get(case=case, arm__key=arm).provenance["model_name"] in page

    job_queue.run_job(start_launch(study, coordinator).id)
    finish_study(draft, lambda read, item: 2 if read.viewports.get().series.arm.key == "motion" else 4)
    run = runs.get_or_create_run(study, draft.statistician, plans.get_current_plan(study))
    results = runs.build_report_context(run).results
    errors = {arm: results.get("measures", "rmse", arm, "mean").value for arm in ("motion", *OWN_ARMS)}
    assert errors["network"] == errors["program"] == errors["finished"] < errors["motion"]
    assert results.get("quality", QUALITY_ITEMS[0]["key"], "network", "mean").value == 4
    report = runs.build_run_file(run, "tables.tex").decode()
    assert all(
        text in report for text in ("Built-in network", network["sha256"][:12], "Denoiser script", "Denoiser 1.0")
    )
    assert integrity.verify_study(study) == []
