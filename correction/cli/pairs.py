"""Pair directories: NAME_still.nii.gz, NAME_motionK.nii.gz, and the motion record NAME_motionK.json."""

import json
import re
from dataclasses import replace
from pathlib import Path, PurePosixPath
from typing import Any

from correction.cli.common import (
    Report,
    check_path_unused,
    iterate_usable_series,
    show_progress,
    stage_output,
)
from correction.engine.simulation.simulators import (
    derive_scan_seed,
    replay_motion,
    simulate_motion,
    validate_motion_record,
)
from correction.modalities import MODALITIES_BY_OPTION
from imaging.files import write_volume
from imaging.uniform_spacing import resample_to_uniform_spacing
from readerstudy.common.bounded_json import parse_json
from readerstudy.common.errors import InputError, prefix_errors


def write_simulated_pairs(
    source: Path,
    output_directory: Path,
    *,
    copies: int,
    seed: int,
    severity: str,
    replay: Path | None,
    device: str | None,
    modality: str | None,
    band: tuple[float, float] | None,
    phase_axis: str | None,
    report: Report,
) -> None:
    record = read_motion_record(replay) if replay else {}
    with stage_output(output_directory) as staging_directory:
        for series in iterate_usable_series(source, report):
            motion_free = resample_to_uniform_spacing(series.volume)
            if modality:
                expected_code = MODALITIES_BY_OPTION[modality].code
                motion_free = replace(motion_free, modality=motion_free.modality or expected_code)
                if motion_free.modality != expected_code:
                    raise InputError(f"{series.title}: The scan is {motion_free.modality}, not {expected_code}.")
            name = _find_unused_name(series.name, staging_directory)
            check_path_unused(output_directory / f"{name}_still.nii.gz")
            for copy_number in range(1, copies + 1):
                with prefix_errors(series.title), show_progress(f"{name}, motion {copy_number}") as progress:
                    if replay:
                        motion_corrupted = replay_motion(motion_free, record, progress=progress, device=device)
                    else:
                        motion_corrupted, record = simulate_motion(
                            motion_free,
                            seed=derive_scan_seed(motion_free, seed, copy_number),
                            severity=severity,
                            progress=progress,
                            device=device,
                            band=band,
                            phase_axis=phase_axis,
                        )
                if unchanged_count := sum(not slice_record["movements"] for slice_record in record.get("slices", [])):
                    report(
                        f"{series.title}, motion {copy_number}: {unchanged_count} slices stay still, as no draw fell "
                        "in the SSIM band"
                    )
                write_volume(
                    motion_corrupted,
                    staging_directory / f"{name}_motion{copy_number}.nii.gz",
                    description="Simulated motion",
                )
                (staging_directory / f"{name}_motion{copy_number}.json").write_text(json.dumps(record))
            write_volume(motion_free, staging_directory / f"{name}_still.nii.gz")
            report(f"{series.title}: {name}_still.nii.gz and {copies} with motion")


def read_motion_record(path: Path) -> dict[str, Any]:
    try:
        record = parse_json(path.read_bytes())
        validate_motion_record(record)
    except ValueError as error:
        raise InputError(f"{path} is not a record written by simulate_motion.") from error
    return record


def _find_unused_name(series_name: str, directory: Path) -> str:
    name = base_name = (
        re.sub(r"(\.(nii|gz|zip|tar|xz|dcm))+$", "", PurePosixPath(series_name).name).strip(".") or "scan"
    )
    suffix_number = 1
    while (directory / f"{name}_still.nii.gz").exists():
        suffix_number += 1
        name = f"{base_name}-{suffix_number}"
    return name
