"""Detection of modules 1 and 4 in a single slice.

Detection uses the inserts, because the outline can merge with the couch or be truncated by the field of view.
"""

import numpy as np
from scipy import ndimage

from analysis.phantom import design
from analysis.phantom.sections import PhantomTransform, Section, SliceStack, compute_block_means

COARSE_PIXEL_MM = 2.0
# Bone and bars are this far above water, and air this far below, at any tube voltage.
LANDMARK_HU = 400
INSERT_AREAS_MM2 = (330, 750)
BAR_AREAS_MM2 = (130, 420)
POSITION_TOLERANCE_MM = 5.0
# Acrylic is at least this far above the body of module 1, and polyethylene as far below.
PLASTIC_CONTRAST_HU = 35


def find_landmarks(stack: SliceStack) -> tuple[dict[int, PhantomTransform], dict[int, np.ndarray]]:
    """Return two dictionaries by slice index: module 1's transforms, and module 4's eight bar pattern centres."""
    rows, columns = (max(1, round(COARSE_PIXEL_MM / size)) for size in (stack.pixel.imag, stack.pixel.real))
    if stack.voxels.shape[1] < rows or stack.voxels.shape[2] < columns:
        return {}, {}
    pixel = complex(columns * stack.pixel.real, rows * stack.pixel.imag)
    inserts, bars = {}, {}
    for index, pixels in enumerate(stack.voxels):
        downsampled_pixels = compute_block_means(pixels, rows, columns)
        corner = stack.corners[index] + (pixel - stack.pixel) / 2
        dense_centres, areas = _find_components(downsampled_pixels, corner, pixel)
        if (ring := _find_bar_ring(dense_centres[_is_in_range(areas, BAR_AREAS_MM2)])) is not None:
            bars[index] = ring
        elif (bone_centres := dense_centres[_is_in_range(areas, INSERT_AREAS_MM2)]).size:
            air_centres, areas = _find_components(-downsampled_pixels, corner, pixel)
            if transform := _fit_insert_transform(
                stack, index, bone_centres, air_centres[_is_in_range(areas, INSERT_AREAS_MM2)]
            ):
                inserts[index] = transform
    return inserts, bars


def _is_in_range(values: np.ndarray, bounds: tuple[float, float]) -> np.ndarray:
    return (values >= bounds[0]) & (values <= bounds[1])


def _find_components(image: np.ndarray, corner: complex, pixel: complex) -> tuple[np.ndarray, np.ndarray]:
    """Return the centroid and area in mm² of each connected component of `image` above `LANDMARK_HU`."""
    labels, _ = ndimage.label(image > LANDMARK_HU)
    rows, columns = np.nonzero(labels)
    component_indices = labels[rows, columns] - 1
    # Weight edge pixels by intensity, for a sub-pixel centroid.
    weights = np.minimum(image[rows, columns] - LANDMARK_HU, LANDMARK_HU)
    total, x, y = (
        np.bincount(component_indices, weights * factor) for factor in (1, columns * pixel.real, rows * pixel.imag)
    )
    return corner + (x + 1j * y) / total, np.bincount(component_indices) * pixel.real * pixel.imag


def _find_bar_ring(centres: np.ndarray) -> np.ndarray | None:
    spacing = abs(design.BARS[4] - design.BARS[5])
    neighbours = np.abs(np.abs(centres[:, None] - centres) - spacing) < POSITION_TOLERANCE_MM
    ring = centres[neighbours.sum(axis=1) >= 2]
    if len(ring) != len(design.BARS):
        return None
    return ring if np.abs(np.abs(ring - ring.mean()) - design.BAR_DISTANCE).max() < POSITION_TOLERANCE_MM else None


def _fit_insert_transform(
    stack: SliceStack, index: int, bone_centres: np.ndarray, air_centres: np.ndarray
) -> PhantomTransform | None:
    """Return the transform of slice `index`, or None if no bone and air pair matches module 1.

    The bone and air inserts determine the roll, and the side of the plastic inserts determines mirroring.
    """
    spacing = abs(design.INSERTS["air"] - design.INSERTS["bone"])
    for bone, air in (
        (b, a) for b in bone_centres for a in air_centres if abs(abs(a - b) - spacing) < POSITION_TOLERANCE_MM
    ):
        half_x_axis = complex(air - bone) / 2j
        for mirrored in (False, True):
            transform = PhantomTransform(
                complex(air + bone) / 2 + (half_x_axis if mirrored else -half_x_axis),
                half_x_axis / abs(half_x_axis),
                mirrored,
            )
            if _has_plastic_inserts(stack.get_section(index, transform)):
                return transform
    return None


def _has_plastic_inserts(section: Section) -> bool:
    sample_offsets = design.convert_polar_to_point(6, 0) * np.exp(2j * np.pi * np.arange(24) / 24)
    acrylic, water, polyethylene = (
        section.sample_points(design.INSERTS[name] + sample_offsets).mean()
        for name in ("acrylic", "water", "polyethylene")
    )
    return all(PLASTIC_CONTRAST_HU < contrast < LANDMARK_HU for contrast in (acrylic - water, water - polyethylene))
