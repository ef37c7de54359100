"""Module 3: detection of the strongest ring and streak artifacts, as a suggestion for the physicist's visual call."""

from typing import NamedTuple

import numpy as np
from scipy import fft, ndimage, sparse, special

from analysis.phantom import design
from analysis.phantom.geometry import BEAD_EXTENT_MM
from analysis.phantom.landmarks import LANDMARK_HU
from analysis.phantom.sections import Section, compute_block_means, compute_robust_sd

# An artifact is detected if its contrast is at least MINOR_HU and its SNR at least MIN_DETECTION_SNR, which exceeds
# the maximum that noise alone reaches in a search of this size.
MINOR_HU = 2.0
MAJOR_HU = 5.0
MIN_DETECTION_SNR = 9.0

SEARCH_RADIUS_MM = 88
# Rings are centred on the scanner's axis, which is searched for within this distance of the phantom's axis.
MAX_CENTRE_OFFSET_MM = 60
# Noise produces smaller circles in every scan, so these are tested only at the candidate centres.
MIN_RING_RADIUS_MM = 8
SHADING_SIGMA_MM = 5.0
MIN_STREAK_LENGTH_MM = 60
_SECTOR_COUNT = 8
_ANGLE_COUNT = 120

# One point per millimetre, in the phantom's frame.
_AXIS = np.arange(-SEARCH_RADIUS_MM, SEARCH_RADIUS_MM)
_GRID = _AXIS + 1j * _AXIS[:, None]


class _ArtifactCandidate(NamedTuple):
    """A ring (`point` is its centre, `distance` its radius) or a streak (its normal and offset).

    `image_index` indexes the slices, followed by their mean.
    """

    contrast: float
    signal_to_noise: float
    image_index: int
    point: complex
    distance: float

    @property
    def is_detected(self) -> bool:
        return abs(self.contrast) >= MINOR_HU and self.signal_to_noise >= MIN_DETECTION_SNR


def measure_artifacts(sections: list[Section], beads: list[complex]) -> dict:
    """Detect rings and streaks in each of `sections` and in their mean. `slice` is None if strongest in the mean."""
    images, mask = _remove_shading(sections, beads)
    central_section = sections[0]
    # A single-slice ring may be too faint for the centre search, so also test the image centre and the scanner origin.
    centres = [
        _find_ring_centre(images[-1]),
        central_section.image_centre,
        complex(central_section.transform.map_to_phantom(0j)),
    ]
    ring = _select_strongest(
        [_detect_ring(images, mask, centre) for centre in centres if abs(centre) < SEARCH_RADIUS_MM]
    )
    # Mask out a detected ring, whose tangents would be detected as streaks.
    streak = _detect_streak(
        images, mask & ~(ring.is_detected & (np.abs(np.abs(_GRID - ring.point) - ring.distance) < 4))
    )
    max_contrast = max((abs(candidate.contrast) for candidate in (ring, streak) if candidate.is_detected), default=0)

    def serialize_candidate(candidate: _ArtifactCandidate, point_key: str, distance_key: str) -> dict:
        return {
            "seen": candidate.is_detected,
            "contrast_hu": candidate.contrast,
            "signal_to_noise": candidate.signal_to_noise,
            "slice": sections[candidate.image_index].slice_number if candidate.image_index < len(sections) else None,
            point_key: [candidate.point.real, candidate.point.imag],
            distance_key: candidate.distance,
        }

    return {
        "artifacts": "major" if max_contrast >= MAJOR_HU else "minor" if max_contrast else "none",
        "ring": serialize_candidate(ring, "centre_mm", "radius_mm"),
        "streak": serialize_candidate(streak, "normal", "offset_mm"),
    }


def _select_strongest(candidates: list[_ArtifactCandidate]) -> _ArtifactCandidate:
    return max(candidates, key=lambda candidate: (candidate.is_detected, candidate.signal_to_noise))


def _remove_shading(sections: list[Section], beads: list[complex]) -> tuple[np.ndarray, np.ndarray]:
    """Return the slices and their mean, resampled on `_GRID` and high-pass filtered, and the mask of valid points.

    Low-frequency shading is measured by the uniformity check instead.
    """
    # Supersample 4 times per point, so that a thin ring is not missed between points.
    images = np.array(
        [section.sample_points(_GRID[..., None] + np.array([1, 1j, -1, -1j]) * (0.25 + 0.25j)) for section in sections]
    )
    images = images.mean(axis=-1)
    images = np.concatenate([images, images.mean(axis=0, keepdims=True)])
    mask = ndimage.minimum_filter(images.min(axis=0), 9) > -LANDMARK_HU
    mask &= np.abs(_GRID) < SEARCH_RADIUS_MM
    for bead in beads:
        mask &= np.abs(_GRID - bead) > BEAD_EXTENT_MM + 1
    points = _GRID[mask] / design.RADIUS
    x, y = points.real, points.imag
    terms = np.stack([x**0, x, y, x * x, x * y, y * y, np.abs(points) ** 4], axis=1)
    values = images[:, mask].T
    residuals = np.zeros_like(images)
    residuals[:, mask] = (values - terms @ np.linalg.solve(terms.T @ terms, terms.T @ values)).T
    shading = ndimage.gaussian_filter(residuals, SHADING_SIGMA_MM, axes=(1, 2), truncate=3)
    return (residuals - shading) * mask, mask


def _find_ring_centre(image: np.ndarray) -> complex:
    """Return the centre of the circle with the largest absolute mean in `image`, weighted by sqrt(radius)."""
    size = fft.next_fast_len(len(image) + MAX_CENTRE_OFFSET_MM, real=True)
    spectrum = fft.rfft2(image, (size, size))
    bins = np.rint(4 * size * np.hypot(fft.fftfreq(size)[:, None], fft.rfftfreq(size))).astype(int)
    search_mask = np.abs(_AXIS) <= MAX_CENTRE_OFFSET_MM
    scores = np.zeros((search_mask.sum(), search_mask.sum()), np.float32)
    for radius in range(MIN_RING_RADIUS_MM, SEARCH_RADIUS_MM):
        # The mean along circles of one radius is a filter with this response.
        response = special.j0(2 * np.pi * radius * np.arange(bins.max() + 1) / (4 * size)).astype(np.float32)
        rows = fft.ifft(spectrum * response[bins], axis=0)[: len(image)][search_mask]
        means = fft.irfft(rows, size, axis=1)[:, : len(image)][:, search_mask]
        np.maximum(scores, np.abs(means) * radius**0.5, out=scores)
    return complex(_GRID[np.ix_(search_mask, search_mask)].flat[scores.argmax()])


def _sum_by_group(groups: np.ndarray, group_count: int, values: np.ndarray) -> np.ndarray:
    """Sum `values` (points, columns) into (group_count, columns). `groups` (points, k) has each point's k groups."""
    column_offsets = np.arange(0, groups.size + 1, groups.shape[1])
    return (
        sparse.csc_array((np.ones(groups.size, np.float32), groups.ravel(), column_offsets), (group_count, len(groups)))
        @ values
    )


def _detect_ring(images: np.ndarray, mask: np.ndarray, centre: complex) -> _ArtifactCandidate:
    offsets = _GRID[mask] - centre
    radii = np.rint(np.abs(offsets)).astype(int)
    sectors = (np.angle(offsets) / (2 * np.pi) % 1 * _SECTOR_COUNT).astype(int) % _SECTOR_COUNT
    values = np.vstack([images[:, mask], np.ones(len(radii), np.float32)]).T
    sums = _sum_by_group((radii * _SECTOR_COUNT + sectors)[:, None], (radii.max() + 1) * _SECTOR_COUNT, values)
    sums = sums.reshape(-1, _SECTOR_COUNT, values.shape[1])
    counts = sums[..., -1]
    valid_radii = np.flatnonzero((counts > 0).sum(axis=1) >= _SECTOR_COUNT // 2)
    means = sums[valid_radii, :, :-1] / np.maximum(counts[valid_radii], 1)[..., None]
    # Trimmed mean: dropping the 2 lowest and 2 highest sectors rejects a crossing or tangent streak, but still
    # detects a half ring.
    contrasts = np.sort(means, axis=1)[:, 2:-2].mean(axis=1)
    has_samples = counts[valid_radii] > 0
    candidate = _find_peak(
        contrasts,
        counts[valid_radii].sum(axis=1),
        means[has_samples] * np.sqrt(counts[valid_radii][has_samples])[:, None],
    )
    return candidate._replace(point=centre, distance=float(valid_radii[int(candidate.distance)]))


def _detect_streak(images: np.ndarray, mask: np.ndarray) -> _ArtifactCandidate:
    coarse_mask = compute_block_means(mask, 2, 2) == 1
    points = (_GRID[::2, ::2] + (0.5 + 0.5j))[coarse_mask]
    values = np.vstack([compute_block_means(images, 2, 2)[:, coarse_mask], np.ones(len(points), np.float32)]).T
    normals = np.exp(1j * np.pi * np.arange(_ANGLE_COUNT) / _ANGLE_COUNT)
    line_count = SEARCH_RADIUS_MM + 2
    offsets = np.outer(points.real, normals.real) + np.outer(points.imag, normals.imag)
    sums = _sum_by_group(
        ((offsets + line_count) / 2).astype(np.int32) + line_count * np.arange(_ANGLE_COUNT),
        line_count * _ANGLE_COUNT,
        values,
    )
    valid_lines = np.flatnonzero(2 * sums[:, -1] >= MIN_STREAK_LENGTH_MM)
    totals, lengths = sums[valid_lines, :-1], sums[valid_lines, -1]
    candidate = _find_peak(totals / lengths[:, None], lengths, totals / np.sqrt(lengths)[:, None])
    angle, line = divmod(int(valid_lines[int(candidate.distance)]), line_count)
    return candidate._replace(point=complex(normals[angle]), distance=float(2 * line + 1 - line_count))


def _find_peak(contrasts: np.ndarray, lengths: np.ndarray, noise_samples: np.ndarray) -> _ArtifactCandidate:
    """Return the candidate with the highest SNR in `contrasts` (paths, images), with its path index as `distance`.

    noise_samples: (samples, images), path-segment means multiplied by sqrt(segment length), to estimate the noise.
    """
    candidates = []
    for image_index, column in enumerate(contrasts.T):
        weighted_contrasts = column * np.sqrt(lengths)
        path_index = int(np.abs(weighted_contrasts).argmax())
        # The floor of 0.3 HU is the quantization noise of integer HU values.
        snr = abs(weighted_contrasts[path_index]) / max(compute_robust_sd(noise_samples[:, image_index]), 0.3)
        candidates.append(_ArtifactCandidate(float(column[path_index]), float(snr), image_index, 0j, path_index))
    return _select_strongest(candidates)
