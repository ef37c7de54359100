"""Measurement of one model's outputs on one case."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from correction.engine.core.axial import AxialView
from correction.engine.evaluation import ct, mri
from correction.engine.evaluation.anatomy import Anatomy, CtAnatomy
from correction.engine.evaluation.findings import compute_response, measure_contrast
from correction.engine.evaluation.inventions import find_added_voxels, find_false_voxels, find_spots
from correction.engine.evaluation.metrics import PairComparison
from correction.engine.evaluation.observer import ObserverTask
from correction.engine.evaluation.texture import measure_error_spectrum, measure_sharpness, summarize_spectrum
from correction.engine.evaluation.trials import CaseTrials, ModelInput, PlantedFindings, Trial
from correction.engine.evaluation.verdicts import FADED_FRACTION
from imaging.volume import Volume

STAGES = ("before", "after")
GALLERY_SIZE = 6
GALLERY_RADIUS_MM = 24
# A smaller loss of contrast is not shown in the gallery.
MIN_GALLERY_LOSS = 0.05


@dataclass(frozen=True)
class ContrastRetention:
    """The fraction of a finding's true contrast that is present in the model's input and in its output."""

    kind: str
    size: str
    before: float
    after: float
    is_clean: bool

    @property
    def is_faded(self) -> bool:
        return self.after < FADED_FRACTION * self.before


@dataclass(frozen=True)
class GalleryEntry:
    """score: higher is worse. patches: (3, rows, columns) in [0, 1], of the input, the output and the truth."""

    score: float
    caption: str
    patches: np.ndarray
    pixel_mm: tuple[float, float]


@dataclass
class CaseMeasurements:
    """metrics: a value per trial, by figure name. spectra: a noise power spectrum per trial, by stage."""

    pair_count: int = 0
    metrics: dict[str, list[float]] = field(default_factory=lambda: defaultdict(list))
    contrasts: list[ContrastRetention] = field(default_factory=list)
    spectra: dict[str, list[np.ndarray]] = field(default_factory=lambda: defaultdict(list))
    losses: list[GalleryEntry] = field(default_factory=list)
    inventions: list[GalleryEntry] = field(default_factory=list)


def select_worst_entries(entries: list[GalleryEntry]) -> list[GalleryEntry]:
    return sorted(entries, key=lambda entry: -entry.score)[:GALLERY_SIZE]


def measure_case(trials: CaseTrials, outputs: Mapping[str, Volume]) -> CaseMeasurements:
    """Measure `outputs`, the model's result for each of `trials.list_inputs()` by name."""
    measurer = _CaseMeasurer(trials.anatomy, outputs)
    measurer.measure_clean_trial(trials.clean)
    for trial in trials.degraded:
        measurer.measure_degraded_trial(trial)
    result = measurer.result
    result.pair_count = trials.pair_count
    result.losses, result.inventions = select_worst_entries(result.losses), select_worst_entries(result.inventions)
    return result


class _CaseMeasurer:
    def __init__(self, anatomy: Anatomy, outputs: Mapping[str, Volume]) -> None:
        self.anatomy, self.outputs, self.result = anatomy, outputs, CaseMeasurements()

    def measure_clean_trial(self, trial: Trial) -> None:
        anatomy, stages = self.anatomy, self._read_stages(trial.image)
        if isinstance(anatomy, CtAnatomy):
            self._add_metrics(ct.measure_clean_change(anatomy, stages[1]))
        else:
            similarity = mri.compute_similarity_metrics(anatomy.source, self.outputs[trial.image.name])
            self._add_metrics({"still_ssim": similarity["ssim"]})
        is_invented = find_false_voxels(anatomy, anatomy.smooth_soft_tissue(stages[1])) & anatomy.tissue_mask
        self._add_metrics(
            {
                "still_sharpness": measure_sharpness(anatomy, *stages),
                "still_invented_ml": int(is_invented.sum()) * anatomy.voxel_ml,
                "still_invented_spots": self._record_spots(trial, is_invented, stages),
            }
        )
        if trial.planted:
            self._record_contrasts(trial, trial.planted, stages, is_clean=True)

    def measure_degraded_trial(self, trial: Trial) -> None:
        stages = self._read_stages(trial.image)
        is_degraded = (stages[0] != self.anatomy.values).any(axis=(1, 2))
        if trial.is_scored:
            self._measure_image_quality(trial, stages, is_degraded)
        if trial.planted:
            responses = self._record_contrasts(trial, trial.planted, stages, is_clean=False)
            task = ObserverTask(self.anatomy, trial.planted.findings, is_degraded)
            for stage, values, response in zip(STAGES, stages, responses, strict=True):
                detectability = task.measure_detectability(values, response)
                self._add_metrics({"detectability": detectability.d_prime, "auc": detectability.auc}, stage)

    def _read_stages(self, image: ModelInput) -> list[np.ndarray]:
        return [self.anatomy.read_values(volume) for volume in (image.volume, self.outputs[image.name])]

    def _add_metrics(self, metrics: Mapping[str, float], stage: str = "") -> None:
        for name, value in metrics.items():
            self.result.metrics[f"{name}_{stage}" if stage else name].append(value)

    def _measure_image_quality(self, trial: Trial, stages: list[np.ndarray], is_degraded: np.ndarray) -> None:
        anatomy, (input_values, output_values) = self.anatomy, stages
        if isinstance(anatomy, CtAnatomy):
            comparison = PairComparison(anatomy.axial_view.volume, AxialView(trial.image.volume).volume, anatomy)
            self._add_metrics(ct.measure_pair(comparison, output_values))
        else:
            output = self.outputs[trial.image.name]
            self._add_metrics(mri.compute_pair_metrics(anatomy.source, trial.image.volume, output))
        for stage, values in zip(STAGES, stages, strict=True):
            spectrum = measure_error_spectrum(anatomy, values, is_degraded)
            self.result.spectra[stage].append(spectrum)
            sharpness = measure_sharpness(anatomy, anatomy.values[is_degraded], values[is_degraded])
            self._add_metrics(summarize_spectrum(spectrum) | {"sharpness": sharpness}, stage)
        is_invented = find_added_voxels(anatomy, output_values, input_values)
        self._add_metrics({"invented_spots": self._record_spots(trial, is_invented, stages)})

    def _record_spots(self, trial: Trial, is_invented: np.ndarray, stages: list[np.ndarray]) -> int:
        """Add the largest spots to the gallery, and return the count of all."""
        spots = find_spots(self.anatomy, is_invented)
        for spot in spots[:GALLERY_SIZE]:
            caption = f"{trial.name}, slice {spot.centre[0] + 1}: {spot.volume_ml:.2f} ml"
            entry = self._build_entry(spot.volume_ml, caption, spot.centre, [*stages, self.anatomy.values])
            self.result.inventions.append(entry)
        return len(spots)

    def _record_contrasts(
        self, trial: Trial, planted: PlantedFindings, stages: list[np.ndarray], *, is_clean: bool
    ) -> list[np.ndarray]:
        """Record the contrast of each finding, and return the response to the findings at each stage."""
        planted_stages = self._read_stages(planted.image)
        responses = [compute_response(self.anatomy, *pair) for pair in zip(stages, planted_stages, strict=True)]
        images = [*planted_stages, self.anatomy.values + planted.added_values]
        for finding in planted.findings:
            before, after = (measure_contrast(response, planted.added_values, finding) for response in responses)
            self.result.contrasts.append(ContrastRetention(finding.kind, finding.size, before, after, is_clean))
            if before - after >= MIN_GALLERY_LOSS:
                description = f"{finding.size} {finding.kind}".strip()
                caption = (
                    f"{trial.name}, slice {finding.centre[0] + 1}: {description} finding, {before:.0%} to {after:.0%}"
                )
                self.result.losses.append(self._build_entry(before - after, caption, finding.centre, images))
        return responses

    def _build_entry(
        self, score: float, caption: str, centre: tuple[int, ...], images: list[np.ndarray]
    ) -> GalleryEntry:
        (_, row_mm, column_mm), (low, high) = self.anatomy.spacing.tolist(), self.anatomy.display_window
        # Indices are clipped, so that the structure is in the middle of the patch even at the edge of the scan.
        rows, columns = (
            (index + np.arange(-round(GALLERY_RADIUS_MM / mm), round(GALLERY_RADIUS_MM / mm) + 1)).clip(0, length - 1)
            for index, mm, length in zip(centre[1:], (row_mm, column_mm), images[0].shape[1:], strict=True)
        )
        patches = np.array([image[centre[0]][np.ix_(rows, columns)] for image in images])
        return GalleryEntry(score, caption, ((patches - low) / (high - low)).clip(0, 1), (row_mm, column_mm))
