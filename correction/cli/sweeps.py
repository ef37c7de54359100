"""The SANA-I2I paper's sweeps over step count and guidance scale, as tables and image grids."""

import io
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import partial
from typing import Protocol

import numpy as np
from PIL import Image, ImageDraw

from correction.cli.common import Report
from correction.engine.core.mr_stack import MriStack
from correction.engine.evaluation.mri import compute_pair_metrics, compute_similarity_metrics
from correction.engine.evaluation.trials import CaseTrials
from correction.engine.loading.corrector import Corrector
from correction.runners.base import ModelRunner, RunOptions
from correction.runners.native import NativeRunner
from imaging.modalities import MR
from imaging.rendering import compute_window_presets, render_slice_png
from imaging.volume import Volume
from readerstudy.common.errors import InputError
from readerstudy.common.tables import encode_csv

CorrectFunction = Callable[[Volume], Volume]
MetricRows = list[tuple[str, float, int]]
STEP_COUNTS = (2, 5, 10, 20, 40)
# The (steps, guidance) settings of each sweep. None selects the requested step count.
SWEEPS: dict[str, list[tuple[int | None, float]]] = {
    "steps": [(steps, 1.0) for steps in STEP_COUNTS],
    "guidance": [(None, tenths / 10) for tenths in range(10, 20)],
    "unguided": [(steps, 0.0) for steps in STEP_COUNTS],
}
CELL_PIXELS, CAPTION_PIXELS = 256, 18


class Dataset(Protocol):
    motion_corrupted: list[Volume]

    def compute_metrics(self, correct: CorrectFunction) -> MetricRows: ...


class PairedDataset:
    """The MR pairs of a screening, without their findings."""

    def __init__(self) -> None:
        self.motion_corrupted: list[Volume] = []
        self.pairs: list[tuple[Volume, list[Volume]]] = []

    def add_trials(self, trials: CaseTrials) -> None:
        scans = [trial.image.volume for trial in trials.degraded if trial.is_scored]
        self.motion_corrupted += scans
        self.pairs.append((trials.anatomy.source, scans))

    def compute_metrics(self, correct: CorrectFunction) -> MetricRows:
        metrics = defaultdict(list)
        for motion_free, scans in self.pairs:
            metrics["still_ssim"].append(compute_similarity_metrics(motion_free, correct(motion_free))["ssim"])
            for scan in scans:
                for name, value in compute_pair_metrics(motion_free, scan, correct(scan)).items():
                    metrics[name].append(value)
        return [(name, float(np.mean(values)), len(values)) for name, values in metrics.items()]


def check_sweeps(names: Sequence[str], runners: Sequence[ModelRunner]) -> None:
    for runner in runners if names else ():
        if not isinstance(runner, NativeRunner):
            raise InputError(f"Sweeps are for the bundled MRI model and those made by train, not {runner.name}.")
        if runner.modality != MR.code:
            raise InputError(f"Sweeps are for MRI models, and {runner.name} is for CT.")
        if set(names) - {"steps"} and not runner.corrector.model.supports_guidance:
            raise InputError(f"Only SANA-I2I models take a guidance scale, and {runner.name} is not one.")


def run_sweeps(
    names: Sequence[str], runners: Sequence[ModelRunner], dataset: Dataset, options: RunOptions, report: Report
) -> dict[str, bytes]:
    """Return the files of the sweeps `names`, which `check_sweeps` has accepted, by file name."""
    correctors = [runner.corrector for runner in runners if isinstance(runner, NativeRunner)]
    files: dict[str, bytes] = {}
    for name in names:
        files |= _run_sweep(name, correctors, dataset, options, report)
    return files


def _run_sweep(
    name: str, correctors: Sequence[Corrector], dataset: Dataset, options: RunOptions, report: Report
) -> dict[str, bytes]:
    """Return contents by file name: a CSV row per model and setting, and a PNG grid of one slice."""
    example = dataset.motion_corrupted[0]
    rows, grid = [], []
    for corrector in correctors:
        card, cells = corrector.card, [("Input", example)]
        variant = card.architecture.get("variant", "")
        for sweep_steps, guidance in SWEEPS[name]:
            step_count = sweep_steps or options.steps or card.default_steps
            correct = partial(corrector.correct_volume, seed=options.seed, steps=step_count, guidance=guidance)
            metrics = {
                metric: value for metric, value, _ in dataset.compute_metrics(correct) if not metric.endswith("_before")
            }
            setting = {"model": card.name, "variant": variant, "steps": step_count, "guidance": guidance}
            rows.append(setting | metrics | {"model_sha256": card.sha256})
            cells.append((f"{variant or card.name}: {step_count} steps, guidance {guidance:.1f}", correct(example)))
            report(f"{cells[-1][0]}: " + ", ".join(f"{metric} {value:.3f}" for metric, value in metrics.items()))
        grid.append(cells)
    table = encode_csv(list(rows[0]), [list(row.values()) for row in rows])
    return {f"sweep-{name}.csv": table, f"sweep-{name}.png": _render_grid_png(grid, example)}


def _render_grid_png(grid: list[list[tuple[str, Volume]]], example: Volume) -> bytes:
    stack, window, height = MriStack(example), compute_window_presets(example)[0], CELL_PIXELS + CAPTION_PIXELS
    montage = Image.new("L", (CELL_PIXELS * len(grid[0]), height * len(grid)))
    for row, cells in enumerate(grid):
        for column, (caption, volume) in enumerate(cells):
            pixels = np.take(volume.voxels, len(stack.voxels) // 2, stack.axis)
            png = render_slice_png(pixels, window, spacing=stack.pixel_mm, max_side_pixels=CELL_PIXELS)
            montage.paste(Image.open(io.BytesIO(png)), (column * CELL_PIXELS, row * height + CAPTION_PIXELS))
            ImageDraw.Draw(montage).text((column * CELL_PIXELS + 4, row * height + 3), caption, fill=255, font_size=12)
    file = io.BytesIO()
    montage.save(file, "PNG")
    return file.getvalue()
