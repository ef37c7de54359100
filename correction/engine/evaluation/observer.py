"""A channelised Hotelling observer with Laguerre-Gauss channels, for a known location in a random background."""

from dataclasses import dataclass

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy import special

from correction.engine.evaluation.anatomy import Anatomy
from correction.engine.evaluation.findings import SyntheticFinding

CHANNEL_COUNT = 6
CHANNEL_WIDTH_MM = 11.0
PATCH_RADIUS_MM = 13
BACKGROUND_PATCH_COUNT = 2000
MIN_BACKGROUND_PATCH_COUNT = 20 * CHANNEL_COUNT
OBSERVED_KINDS = ("bright", "dark")
# Responses are rescaled to this contrast. At their planted contrast the task would be too easy to discriminate.
TASK_CONTRAST = 10
# Ridge term relative to the mean channel variance. It only matters if the covariance is singular.
REGULARIZATION = 1e-6


@dataclass(frozen=True)
class Detectability:
    d_prime: float
    auc: float


def build_channels(pixel_mm: np.ndarray) -> np.ndarray:
    """Return the channels as (CHANNEL_COUNT, rows, columns), for the (row, column) spacing `pixel_mm`."""
    rows_mm, columns_mm = (np.arange(-(PATCH_RADIUS_MM // mm), PATCH_RADIUS_MM // mm + 1) * mm for mm in pixel_mm)
    argument = 2 * np.pi * (rows_mm[:, None] ** 2 + columns_mm**2) / CHANNEL_WIDTH_MM**2
    return np.array([np.exp(-argument / 2) * special.eval_laguerre(order, argument) for order in range(CHANNEL_COUNT)])


def compute_detectability(backgrounds: np.ndarray, signals: np.ndarray, channels: np.ndarray) -> Detectability:
    """Return the observer's performance on patches (count, rows, columns), by two-fold cross-validation.

    backgrounds: patches with no signal. signals: the differences that a signal makes to a patch.
    The template is trained on the first half of each and tested on the second, and the reverse.
    """
    background_folds, signal_folds = (
        np.array_split(np.tensordot(patches, channels, ((1, 2), (1, 2))), 2) for patches in (backgrounds, signals)
    )
    d_primes, aucs = [], []
    for train, test in ((0, 1), (1, 0)):
        covariance = np.cov(background_folds[train].T)
        ridge = REGULARIZATION * (covariance.diagonal().mean() or 1) * np.eye(len(channels))
        template = np.linalg.solve(covariance + ridge, signal_folds[train].mean(axis=0))
        absent_scores, signal_scores = background_folds[test] @ template, signal_folds[test] @ template
        # Each signal is added to each background, so the variance with a signal is the sum of the two.
        variance = absent_scores.var(ddof=1) + signal_scores.var() / 2
        d_primes.append(signal_scores.mean() / np.sqrt(variance) if variance else 0.0)
        sorted_scores, present_scores = np.sort(absent_scores), absent_scores + signal_scores[:, None]
        ranks = [np.searchsorted(sorted_scores, present_scores, side) for side in ("left", "right")]
        aucs.append(np.mean(ranks) / len(absent_scores))
    return Detectability(float(np.mean(d_primes)), float(np.mean(aucs)))


class ObserverTask:
    """The detection of one scan's deep round findings. All images of the scan are observed at the same locations."""

    def __init__(self, anatomy: Anatomy, findings: list[SyntheticFinding], is_degraded: np.ndarray) -> None:
        self.anatomy, self.channels = anatomy, build_channels(anatomy.spacing[1:])
        self.findings = [finding for finding in findings if finding.kind in OBSERVED_KINDS]
        centres = sample_patch_centres(anatomy, is_degraded, self.channels.shape[1:], BACKGROUND_PATCH_COUNT)
        # Sort by column, so that the two folds are the two sides of the scan.
        self.background_centres = centres[centres[:, 2].argsort(kind="stable")]

    def measure_detectability(self, values: np.ndarray, response: np.ndarray) -> Detectability:
        """Observe `values`, an image without findings, and their `response`. NaN if there are too few patches."""
        if len(self.findings) < 2 or len(self.background_centres) < MIN_BACKGROUND_PATCH_COUNT:
            return Detectability(np.nan, np.nan)
        patch_shape = self.channels.shape[1:]
        backgrounds = extract_patches(values, self.background_centres, patch_shape).clip(*self.anatomy.response_window)
        signals = extract_patches(response, np.array([finding.centre for finding in self.findings]), patch_shape)
        scales = np.array([TASK_CONTRAST / finding.contrast for finding in self.findings])
        return compute_detectability(backgrounds, signals * scales[:, None, None], self.channels)


def sample_patch_centres(
    anatomy: Anatomy, is_degraded: np.ndarray, patch_shape: tuple[int, ...], max_count: int
) -> np.ndarray:
    """Return up to `max_count` random interior voxels of the slices `is_degraded` around which a patch fits."""
    indices = np.argwhere(anatomy.interior_mask & is_degraded[:, None, None])
    indices = indices[np.random.default_rng(0).choice(len(indices), min(len(indices), max_count), replace=False)]
    starts = indices[:, 1:] - np.array(patch_shape) // 2
    return indices[((starts >= 0) & (starts + patch_shape <= anatomy.values.shape[1:])).all(axis=1)]


def extract_patches(values: np.ndarray, centres: np.ndarray, patch_shape: tuple[int, ...]) -> np.ndarray:
    starts = centres[:, 1:] - np.array(patch_shape) // 2
    return sliding_window_view(values, patch_shape, (1, 2))[centres[:, 0], starts[:, 0], starts[:, 1]]
