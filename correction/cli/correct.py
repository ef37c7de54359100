from dataclasses import replace
from pathlib import Path

import numpy as np

from correction.cli.common import show_progress
from correction.engine.core.outcomes import SlabStatus
from correction.modalities import get_profile
from correction.motion_chart import load_outcomes
from correction.runners.base import ModelKind, RunOptions
from correction.runners.loading import load_runner
from correction.runners.program import Program
from imaging.files import describe_itk_copy, read_volume, write_volume
from imaging.grid import reorient_for_display
from imaging.modalities import CT
from imaging.model_output import infer_modality_code
from readerstudy.common.errors import prefix_errors


def correct_file(source: Path, output: Path, model: Path | Program | None, options: RunOptions) -> str:
    """Correct `source` and write the result to `output`.

    Return a report with the model hash, the settings, the number of changed slices and the outcome of each slab.
    """
    volume = read_volume(source)
    runner = load_runner(model or get_profile(volume.modality).default_model_path, options)
    with prefix_errors(source), show_progress("Correcting") as progress:
        result = runner.run_model(volume, progress)
    is_native, slabs = runner.kind is ModelKind.NATIVE, load_outcomes(result.provenance)
    description = f"Processed {runner.sha256[:12]} {runner.name[:40]}"
    if is_native:
        description = f"Motion corrected {runner.sha256[:12]} steps {result.provenance['steps']} seed {options.seed}"
    if options.guidance != 1:
        description += f" guidance {options.guidance:g}"
    corrected_volume = replace(result.volume, modality=runner.modality or infer_modality_code(volume))
    itk_copy = write_volume(corrected_volume, output, source=source, description=description)
    input_voxels, corrected_voxels = (
        reorient_for_display(corrected_volume.replace_voxels(scan.voxels)).voxels for scan in (volume, corrected_volume)
    )
    changed_count = sum(
        not np.array_equal(input_slice, corrected_slice)
        for input_slice, corrected_slice in zip(input_voxels, corrected_voxels, strict=True)
    )
    if changed_count or not is_native:
        outcome = f"{changed_count} of {len(input_voxels)} slices changed"
    elif any(slab.status == SlabStatus.UNEXPLAINED for slab in slabs):
        outcome = "The model could not explain the motion, and changed nothing"
    else:
        outcome = "The model found no motion, and changed nothing"
    lines = [f"{description}. {outcome}."]
    if slabs:
        lines.append("Axial slices, from the lowest:" if runner.modality == CT.code else "Slices, as stored:")
        lines += [f"  {slab.format_slices():>9}  {slab.format_status()}" for slab in slabs]
    if result.provenance.get("is_batch_reduced"):
        lines.append(f"The GPU ran out of memory, so the batch size was reduced to {result.provenance['batch_size']}.")
    if itk_copy:
        lines.append(describe_itk_copy(itk_copy))
    return "\n".join(lines)
