"""Detects burned-in text: a line, at any angle, of thin connected components of similar height and contrast."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

MIN_LETTER_COUNT = 5
MIN_HEIGHT_PIXELS, MAX_HEIGHT_PIXELS = 5, 48
# Touching letters form one wide component.
MAX_ASPECT_RATIO = 5
# Component area over bounding-box area. It excludes rows of teeth, which fill their bounding boxes.
MAX_FILL_RATIO = 0.7
MIN_CONTRAST_RATIO = 0.7
# Fractions of the range from `tissue_level` to the slice's maximum.
THRESHOLD_FRACTIONS = (0, 0.4, 0.8)
# A letter's peak exceeds the threshold by this fraction of the range. Anatomy crosses a threshold gradually.
MIN_PROMINENCE_FRACTION = 0.12
# From the median tissue value to the threshold for dim text, as a fraction of the distance to `tissue_level`.
DIM_FRACTION = 0.11
MAX_RUNS_PER_PIXEL = 0.1
# The maximum variation of the background between letters, as a fraction of their contrast.
MAX_BACKGROUND_SPREAD = 0.35
MIN_EDGE_SHARPNESS = 0.65
ANGLES = np.radians(np.arange(0, 180, 7.5))
# From (column, row) to the coordinates along and across a line of text, for each angle: (2, 2, angles).
PROJECTIONS = np.array([[np.cos(ANGLES), np.sin(ANGLES)], [-np.sin(ANGLES), np.cos(ANGLES)]]).round(9)


class _Components(NamedTuple):
    """Connected components. `low` and `high`, (2, components, angles), are the bounds along and across each angle."""

    low: np.ndarray
    high: np.ndarray
    area: np.ndarray
    prominence: np.ndarray


def has_burned_in_annotation(pixels: np.ndarray, tissue_level: float) -> bool:
    """Return whether `pixels` (rows, columns) appears to contain text. Values above `tissue_level` are foreground.

    Bright horizontal text is detected on any background. Rotated, dim or dark text must also have sharp edges and a
    uniform background, to avoid false positives from rows of air cells and sulci.
    """
    value_range = float(pixels.max()) - tissue_level
    searches = [
        (pixels, tissue_level + fraction * value_range, MIN_PROMINENCE_FRACTION * value_range)
        for fraction in THRESHOLD_FRACTIONS
    ]
    sample = pixels[::4, ::4]
    if (tissue_values := sample[sample > tissue_level]).size:
        median = float(np.median(tissue_values))
        step = DIM_FRACTION * (median - tissue_level)
        inverted_pixels = -pixels.astype(np.float32)
        searches += [(pixels, median + step, step / 2), (inverted_pixels, -(median + tissue_level) / 2, step)]
    for index, (image, threshold, min_prominence) in enumerate(searches if value_range > 0 else ()):
        if (components := _find_components(image, threshold, min_prominence)) is None:
            continue
        for angle_index, letter_indices in _find_text_lines(components):
            is_prominent = angle_index == 0 and index < len(THRESHOLD_FRACTIONS)
            if is_prominent or _is_overlaid(image, threshold, components, angle_index, letter_indices):
                return True
    return False


def _find_components(image: np.ndarray, threshold: float, min_prominence: float) -> _Components | None:
    """Return the letter-sized components that peak `min_prominence` above `threshold`, or None if there are too few.

    It labels horizontal runs, which are about 100 times fewer than the pixels that `ndimage.label` would process.
    """
    from scipy.sparse import csgraph, csr_array

    row_length = image.shape[1] + 1
    mask = np.zeros((len(image), row_length), bool)
    # Comparing with a float would convert every pixel.
    np.greater(image, image.dtype.type(threshold), out=mask[:, :-1])
    starts, stops = np.flatnonzero(np.diff(mask.ravel(), prepend=False)).reshape(-1, 2).T
    if not MIN_LETTER_COUNT <= len(starts) <= MAX_RUNS_PER_PIXEL * image.size:
        return None
    # Each run is 8-connected to a contiguous range of runs in the next row.
    first_adjacent_runs = np.searchsorted(stops, starts + row_length)
    adjacent_run_counts = np.searchsorted(starts, stops + row_length, side="right") - first_adjacent_runs
    row_pointers = np.concatenate([[0], np.cumsum(adjacent_run_counts)])
    adjacent_runs = np.arange(row_pointers[-1]) + np.repeat(
        first_adjacent_runs - row_pointers[:-1], adjacent_run_counts
    )
    graph = csr_array((np.ones(len(adjacent_runs)), adjacent_runs, row_pointers), shape=(len(starts),) * 2)
    labels = csgraph.connected_components(graph, directed=False)[1]

    rows, lengths = starts // row_length, stops - starts
    areas = np.bincount(labels, lengths)
    is_letter_sized = (areas >= MIN_HEIGHT_PIXELS) & (areas <= MAX_ASPECT_RATIO * MAX_HEIGHT_PIXELS**2)
    if is_letter_sized.sum() < MIN_LETTER_COUNT:
        return None
    bounds = (np.stack([starts, stops], axis=1) - rows[:, None]).ravel()
    peaks = np.full(len(areas), -np.inf)
    np.maximum.at(peaks, labels, np.maximum.reduceat(np.append(image, image[0, 0]), bounds)[::2].astype(float))
    is_letter = is_letter_sized & (peaks - threshold >= min_prominence)
    if is_letter.sum() < MIN_LETTER_COUNT:
        return None
    runs = np.flatnonzero(is_letter[labels])
    runs = runs[np.argsort(labels[runs], kind="stable")]
    offsets = np.flatnonzero(np.diff(labels[runs], prepend=-1))
    left, right = (
        np.stack([run_endpoints[runs] % row_length, rows[runs]], axis=1) @ PROJECTIONS
        for run_endpoints in (starts, stops - 1)
    )
    low = np.minimum.reduceat(np.minimum(left, right), offsets, axis=1) - 0.5
    high = np.maximum.reduceat(np.maximum(left, right), offsets, axis=1) + 0.5
    return _Components(low, high, areas[is_letter], peaks[is_letter] - threshold)


def _find_text_lines(components: _Components) -> Iterator[tuple[int, list[int]]]:
    """Yield an index into `ANGLES` and the indices of `MIN_LETTER_COUNT` consecutive components at that angle."""
    from scipy.spatial import KDTree

    (left, top), (right, bottom) = components.low, components.high
    width, height = components.high - components.low
    is_letter = (height >= MIN_HEIGHT_PIXELS) & (height <= MAX_HEIGHT_PIXELS) & (width <= MAX_ASPECT_RATIO * height)
    centres, sizes = (components.low + components.high)[..., 0].T / 2, width.max(axis=1)
    neighbours = KDTree(centres).query_ball_point(centres, 2.5 * sizes)
    pairs = np.stack([np.repeat(np.arange(len(sizes)), list(map(len, neighbours))), np.concatenate(neighbours)])
    min_prominence, max_prominence = np.sort(components.prominence[pairs], axis=0)
    pairs = pairs[:, min_prominence >= MIN_CONTRAST_RATIO * max_prominence]
    first_indices, second_indices = np.hstack([pairs, pairs[::-1]])
    min_height, max_height = (
        np.minimum(height[first_indices], height[second_indices]),
        np.maximum(height[first_indices], height[second_indices]),
    )
    spacing = left[second_indices] - right[first_indices]
    misalignment = np.minimum(
        abs(top[first_indices] - top[second_indices]), abs(bottom[first_indices] - bottom[second_indices])
    )
    is_oblique = PROJECTIONS[0].prod(axis=0) != 0
    is_successor = (
        is_letter[first_indices]
        & is_letter[second_indices]
        & (left[second_indices] > left[first_indices])
        & (spacing >= -1)
        & (spacing <= 1.5 * max_height)
    )
    is_successor &= (max_height <= 1.7 * min_height) & (misalignment <= max_height // 10 + is_oblique)
    pair_indices, angles = np.nonzero(is_successor)
    first_indices, second_indices = first_indices[pair_indices], second_indices[pair_indices]
    # For each line length: the predecessor of each component that ends a line of that length, or -1.
    predecessors, is_line_end = [], np.ones(height.shape, bool)
    for _ in range(MIN_LETTER_COUNT - 1):
        is_extension = is_line_end[first_indices, angles]
        predecessor_indices = np.full(height.shape, -1)
        predecessor_indices[second_indices[is_extension], angles[is_extension]] = first_indices[is_extension]
        predecessors.append(predecessor_indices)
        is_line_end = predecessor_indices >= 0
    fill_ratio = components.area[:, None] / (width * height)
    for last_index, angle_index in np.argwhere(is_line_end).tolist():
        letter_indices = [last_index]
        for predecessor_indices in reversed(predecessors):
            letter_indices.append(int(predecessor_indices[letter_indices[-1], angle_index]))
        if np.median(fill_ratio[letter_indices, angle_index]) <= MAX_FILL_RATIO:
            yield angle_index, letter_indices


def _is_overlaid(
    image: np.ndarray, threshold: float, components: _Components, angle_index: int, letter_indices: list[int]
) -> bool:
    """Return whether the components at `letter_indices` have sharp edges and a uniform background."""
    from scipy import ndimage

    lower_bounds = components.low[:, letter_indices, angle_index].min(axis=1) - 2
    upper_bounds = components.high[:, letter_indices, angle_index].max(axis=1) + 2
    projection = PROJECTIONS[..., angle_index]
    corners = (
        np.array([lower_bounds, upper_bounds, [lower_bounds[0], upper_bounds[1]], [upper_bounds[0], lower_bounds[1]]])
        @ projection
    )
    left, top = np.maximum(corners.min(axis=0), 0).astype(int)
    right, bottom = np.ceil(corners.max(axis=0)).astype(int)
    patch = image[top:bottom, left:right].astype(np.float32)
    coordinates = (np.indices(patch.shape)[::-1].transpose(1, 2, 0) + np.array([left, top])) @ projection.T
    is_inside = ((coordinates >= lower_bounds) & (coordinates <= upper_bounds)).all(axis=-1)
    is_foreground = patch > threshold
    background = patch[is_inside & ~ndimage.binary_dilation(is_foreground, np.ones((3, 3), bool))]
    if background.size < 0.15 * is_inside.sum():
        return False
    background_low, median, background_high = np.percentile(background, [15, 50, 85])
    contrast = threshold + float(np.median(components.prominence[letter_indices])) - median
    gradients = np.maximum(abs(np.diff(patch, axis=0))[:, 1:], abs(np.diff(patch, axis=1))[1:])
    sharpness = np.percentile(gradients[is_inside[1:, 1:]], 98) / contrast
    return bool(
        background_high - background_low <= MAX_BACKGROUND_SPREAD * contrast and sharpness >= MIN_EDGE_SHARPNESS
    )
