"""Measure the error rates of burned-in text detection, on real scans and on text drawn into their middle slices.

READERSTUDY_TEST_DATA=... python -m benchmarks.burned_in_text
"""

import os
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from itertools import product
from pathlib import Path
from typing import Any

from imaging.burned_in_annotation import has_burned_in_annotation
from imaging.files import read_series
from imaging.grid import compute_anatomy_threshold, get_air_level, reorient_for_display
from imaging.survey import compute_survey
from imaging.volume import Volume
from tests.burned_in_text import burn_in_text

SOURCES = {"CT": ("head_ct/*/*.nii.gz", "dicom/ct_*.tar.xz"), "MR": ("mri/*/*.nii.gz",)}
TEXTS, SIZES, INTENSITY_FRACTIONS = ("ROE^MARY", "Novak, Ivo 04/11/1962"), (10, 14, 22), (0.5, 1)


def generate_trials(volume: Volume) -> Iterator[tuple[str, dict[str, Any]]]:
    """Yield each trial's category and the keyword arguments for drawing its text."""
    _, row_count, column_count = volume.voxels.shape
    max_intensity, is_ct = volume.voxels.max(), volume.modality == "CT"
    positions = {"in a corner": (3, 3), "over the patient": (column_count // 4, row_count // 2)}
    for text, size in product(TEXTS, SIZES):
        text_options = {"text": text, "size": size}
        for (name, position), fraction in product(positions.items(), INTENSITY_FRACTIONS):
            yield f"found {name}", text_options | {"position": position, "value": fraction * max_intensity}
        yield "found at 90°", text_options | {"position": (3, row_count - 4), "value": max_intensity, "degrees": 90}
        centre_options = text_options | {"position": positions["over the patient"]}
        yield "found at 20° over the patient", centre_options | {"value": max_intensity, "degrees": 20}
        yield "found black over the patient", centre_options | {"value": get_air_level(volume)}
        if is_ct:
            yield "found at 200 HU in a corner", text_options | {"position": (3, 3), "value": 200}
            yield "found at 200 HU over the patient", centre_options | {"value": 200}


def main() -> None:
    data_directory = Path(os.environ["READERSTUDY_TEST_DATA"])
    for modality, patterns in SOURCES.items():
        outcomes: dict[str, list[bool]] = defaultdict(list)
        for series in (
            loaded_series
            for pattern in patterns
            for path in data_directory.glob(pattern)
            for loaded_series in read_series(path)[0]
        ):
            volume = reorient_for_display(replace(series.volume, modality=modality))
            outcomes["false alarms, of series"].append(bool(compute_survey(volume)["lettered_slices"]))
            middle_slice, anatomy_threshold = (
                volume.replace_voxels(volume.voxels[[len(volume.voxels) // 2]]),
                compute_anatomy_threshold(volume),
            )
            for name, options in generate_trials(middle_slice):
                outcomes[name].append(
                    has_burned_in_annotation(burn_in_text(middle_slice, 0, **options).voxels[0], anatomy_threshold)
                )
        for name, results in outcomes.items():
            print(f"{modality}, {name}: {sum(results)} of {len(results)}")


if __name__ == "__main__":
    main()
