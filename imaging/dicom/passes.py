"""Splits a series that covers the same anatomy more than once, as when a scan is repeated after motion."""

from collections import defaultdict
from collections.abc import Callable
from typing import Any

import numpy as np

from imaging.dicom.geometry import POSITION_TOLERANCE_MM, ROUNDING_TOLERANCE_MM, select_parallel_frames
from imaging.dicom.headers import Frame, get_integer, get_text
from imaging.dicom.pixels import has_same_pixels
from imaging.modalities import MODALITIES
from readerstudy.common.errors import InputError

# A series with more passes is a time series, which `build_stack` rejects.
MAX_PASS_COUNT = 4
# Gap over slice thickness: up to about 1.3 in a contiguous scan, and about 2 or more in one package of interleaved MR.
MAX_CONTIGUOUS_SPACING_RATIO = 1.5
MIN_REGULAR_SPACING_FRACTION = 0.75
# Two blocks of one scan, such as skull base and cerebrum, may overlap by one slice.
MIN_OVERLAP_SLICE_COUNT = 2
# For passes inferred from times or instance numbers: shuffled numbers form shorter runs by chance.
MIN_INFERRED_SLICE_COUNT = 3

SlicePositions = dict[Frame, float]


def split_passes(frames: list[Frame]) -> list[list[Frame]]:
    """Return the frames of each overlapping pass in acquisition order, or `[frames]` if they form one scan."""
    try:
        parallel_frames = select_parallel_frames(frames)
        normal = np.cross(*parallel_frames[0].orientation)
        positions = {frame: float(frame.position @ normal) for frame in parallel_frames}
        for get_key in (_get_acquisition_number, _get_acquisition_time, _get_instance_order):
            passes = _group_passes(positions, get_key)
            is_declared = get_key is _get_acquisition_number
            if 1 < len(passes) <= MAX_PASS_COUNT and _are_repeated_scans(passes, positions, is_declared=is_declared):
                passes = _drop_duplicate_passes(passes, positions)
                return passes if len(passes) > 1 else [frames]
    except InputError:
        pass  # Reading the series reports the same error.
    return [frames]


def _get_acquisition_number(frame: Frame) -> int:
    return get_integer(frame.header, "AcquisitionNumber") or 0


def _get_acquisition_time(frame: Frame) -> str:
    header = frame.header
    return get_text(header, "AcquisitionDateTime") or get_text(header, "AcquisitionDate") + get_text(
        header, "AcquisitionTime"
    )


def _get_instance_order(frame: Frame) -> tuple[int, int]:
    return get_integer(frame.header, "InstanceNumber") or 0, frame.index


def _group_passes(positions: SlicePositions, get_key: Callable[[Frame], Any]) -> list[list[Frame]]:
    """Group frames into blocks by `get_key`, blocks into monotonic sweeps, and non-overlapping sweeps into passes.

    A block is a slice, a gantry rotation or an entire pass.
    """
    blocks: dict[Any, list[Frame]] = defaultdict(list)
    for frame in positions:
        blocks[get_key(frame)].append(frame)
    sweeps: list[list[Frame]] = []
    previous_block: list[Frame] = []
    direction = 0
    for key in sorted(blocks):
        block = blocks[key]
        step = int(np.sign(positions[block[0]] - positions[previous_block[0]])) if previous_block else 0
        if not step or step == -direction or _has_overlap(block, previous_block, positions):
            sweeps.append([])
            step = 0
        sweeps[-1] += block
        previous_block, direction = block, step
    passes: list[list[Frame]] = []
    for sweep in sweeps:
        if passes and not _has_overlap(sweep, passes[-1], positions):
            passes[-1] += sweep
        else:
            passes.append(sweep)
    return passes


def _has_overlap(frames: list[Frame], other_frames: list[Frame], positions: SlicePositions) -> bool:
    """Return whether at least `MIN_OVERLAP_SLICE_COUNT` of `frames` are in the position range of `other_frames`."""
    if len(frames) < MIN_OVERLAP_SLICE_COUNT:
        return False
    other_positions = [positions[frame] for frame in other_frames]
    min_position, max_position = (
        min(other_positions) - POSITION_TOLERANCE_MM,
        max(other_positions) + POSITION_TOLERANCE_MM,
    )
    return sum(min_position <= positions[frame] <= max_position for frame in frames) >= MIN_OVERLAP_SLICE_COUNT


def _compute_spacings(frames: list[Frame], positions: SlicePositions) -> np.ndarray:
    spacings = np.diff(sorted(positions[frame] for frame in frames))
    return spacings[spacings > POSITION_TOLERANCE_MM]


def _is_regular_spacing(spacings: np.ndarray) -> bool:
    return bool((abs(spacings - np.median(spacings)) <= ROUNDING_TOLERANCE_MM).mean() >= MIN_REGULAR_SPACING_FRACTION)


def _are_repeated_scans(passes: list[list[Frame]], positions: SlicePositions, *, is_declared: bool) -> bool:
    """Return whether `passes` are repeats, not interleaved packages. `is_declared`: split by AcquisitionNumber."""
    pass_spacings = [_compute_spacings(frames, positions) for frames in passes]
    min_slice_count = 2 if is_declared else MIN_INFERRED_SLICE_COUNT
    if any(len(spacings) + 1 < min_slice_count for spacings in pass_spacings):
        return False
    thicknesses = [max(frame.thickness or 0 for frame in frames) for frames in passes]
    are_contiguous = all(
        spacings.max() < MAX_CONTIGUOUS_SPACING_RATIO * thickness
        for spacings, thickness in zip(pass_spacings, thicknesses, strict=True)
    )
    merged_spacings = _compute_spacings(list(positions), positions)
    has_shared_positions = len(merged_spacings) < sum(len(spacings) + 1 for spacings in pass_spacings) - 1
    if has_shared_positions or not _is_regular_spacing(merged_spacings):
        return is_declared or are_contiguous or all(map(_is_regular_spacing, pass_spacings))
    # The passes interleave into one evenly spaced stack. MR acquires slices in that order even within one acquisition.
    modality = MODALITIES.get(get_text(passes[0][0].header, "Modality"))
    if modality and modality.has_interleaved_slices:
        return is_declared and are_contiguous
    return are_contiguous or (is_declared and not any(thicknesses))


def _drop_duplicate_passes(passes: list[list[Frame]], positions: SlicePositions) -> list[list[Frame]]:
    """Return `passes` without those that duplicate images of the first, such as a renumbered second export."""
    first_pass_frames = {round(positions[frame], 1): frame for frame in passes[0]}

    def is_duplicate(frame: Frame) -> bool:
        original_frame = first_pass_frames.get(round(positions[frame], 1))
        return original_frame is not None and has_same_pixels(frame, original_frame)

    return [passes[0], *(frames for frames in passes[1:] if not all(map(is_duplicate, frames)))]
