"""Synthetic findings inserted into a clean scan before its degradation, and measurement of their contrast."""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage, signal

from correction.engine.evaluation.anatomy import Anatomy

# rim: crescent along the skull. bright, dark: round lesions in the brain. skull: round bleed near the skull.
FINDING_KINDS = ("rim", "bright", "dark", "skull")
# The diameter range in mm of each size of round finding.
FINDING_SIZES = {"small": (4, 6), "medium": (6, 8), "large": (8, 10)}
MAX_FINDINGS_PER_KIND = 14
# The (z, y, x) half-size of each finding's exclusive bounding box. Contrast is measured at the best match inside it.
BOX_HALF_SIZE_MM = np.array([6, 14, 14])
# Centres are drawn from a random subset of the eligible voxels, which is faster to filter after each draw.
MAX_CANDIDATE_COUNT = 20_000


@dataclass(frozen=True)
class SyntheticFinding:
    """size: a key of FINDING_SIZES, or "" for a rim. contrast: signed, in contrast units."""

    kind: str
    size: str
    contrast: float
    box: tuple[slice, ...]

    @property
    def centre(self) -> tuple[int, ...]:
        return tuple(int(axis_range.start + axis_range.stop) // 2 for axis_range in self.box)


def sample_findings(
    anatomy: Anatomy, degraded_values: np.ndarray, rng: np.random.Generator
) -> tuple[np.ndarray, list[SyntheticFinding]]:
    """Return the values to add to the clean scan, and the findings, each centred in a degraded slice."""
    shape = np.array(anatomy.values.shape)
    half_size = np.minimum(np.ceil(BOX_HALF_SIZE_MM / anatomy.spacing).astype(int), (shape - 1) // 2)
    offsets_mm = (np.moveaxis(np.indices(2 * half_size + 1), 0, -1) - half_size) * anatomy.spacing
    is_degraded = (degraded_values != anatomy.values).any(axis=(1, 2), keepdims=True)
    deep_centres, near_skull_centres = (
        _sample_centres(region & is_degraded, half_size, rng)
        for region in (anatomy.interior_mask, anatomy.near_skull_mask & anatomy.find_tissue(degraded_values))
    )
    centres = {"rim": near_skull_centres, "bright": deep_centres, "dark": deep_centres, "skull": near_skull_centres}
    added_values, findings = np.zeros_like(anatomy.values), []
    for index, finding_kind in enumerate(FINDING_KINDS * MAX_FINDINGS_PER_KIND):
        if not len(centres[finding_kind]):
            continue
        centre = rng.choice(centres[finding_kind])
        centres = {
            name: candidates[(abs(candidates - centre) > 2 * half_size).any(axis=1)]
            for name, candidates in centres.items()
        }
        # The counts of kinds and sizes are coprime, so each round kind cycles through all sizes.
        size = "" if finding_kind == "rim" else list(FINDING_SIZES)[index % len(FINDING_SIZES)]
        contrast = rng.uniform(-25, -15) if finding_kind == "dark" else rng.uniform(20, 40)
        box = tuple(map(slice, centre - half_size, centre + half_size + 1))
        finding = SyntheticFinding(finding_kind, size, contrast, box)
        added_values[box] = (contrast * _sample_shape(finding, anatomy, offsets_mm, rng)).round()
        if added_values[box].any():
            findings.append(finding)
    return added_values, findings


def _sample_centres(region: np.ndarray, half_size: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return voxel indices in `region` around which a box of `half_size` fits into the scan."""
    indices = np.argwhere(region[tuple(map(slice, half_size, region.shape - half_size))]) + half_size
    return rng.permutation(indices)[:MAX_CANDIDATE_COUNT]


def _sample_shape(
    finding: SyntheticFinding, anatomy: Anatomy, offsets_mm: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    if finding.size:
        radii_mm = (rng.uniform(*FINDING_SIZES[finding.size]) / 2 * rng.uniform(0.8, 1.2, 3)).clip(2, 5)
    else:
        radii_mm = np.array([5.0, 11, 11])
    depth_mm = (1 - np.linalg.norm(offsets_mm / radii_mm, axis=-1)) * radii_mm.min()
    is_boundary = anatomy.boundary_mask[finding.box]
    if finding.kind == "rim":
        distance_mm = np.array([ndimage.distance_transform_edt(~mask, anatomy.spacing[1:]) for mask in is_boundary])
        depth_mm = np.minimum(depth_mm, rng.uniform(3, 5) - distance_mm)
    # Keep only the connected soft tissue that contains the centre, so that the finding does not extend into the scalp.
    is_soft_tissue = (anatomy.values[finding.box] > anatomy.response_window[0]) & ~is_boundary
    labels, _ = ndimage.label(is_soft_tissue)
    return (depth_mm + 0.5).clip(0, 1) * is_soft_tissue * (labels == labels[tuple(np.array(labels.shape) // 2)])


def compute_response(anatomy: Anatomy, without_findings: np.ndarray, with_findings: np.ndarray) -> np.ndarray:
    """Return the visible difference that the findings make."""
    return with_findings.clip(*anatomy.response_window) - without_findings.clip(*anatomy.response_window)


def measure_contrast(response: np.ndarray, added_values: np.ndarray, finding: SyntheticFinding) -> float:
    """Return the fraction of the true contrast of `finding` that `response` has, by matched filtering."""
    template = added_values[finding.box].astype(float)
    correlation = signal.correlate(response[finding.box].astype(float), template, "same", method="fft")
    # Rounding removes the error of the transform, so that equal responses have equal contrasts.
    return round(float(correlation.max() / np.square(template).sum()), 9) + 0.0
