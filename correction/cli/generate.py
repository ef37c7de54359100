from pathlib import Path

from correction.cli.common import check_path_unused, show_progress, stage_output
from correction.engine.simulation.ct.anatomy.brain import FINDINGS
from correction.engine.simulation.ct.cohort import generate_case, sample_findings
from imaging.files import write_volume
from readerstudy.common.errors import InputError
from readerstudy.common.tables import encode_csv

MAX_SLICES = 50


def generate_heads(output_directory: Path, *, cases: int, seed: int, slices: int, moving_fraction: float) -> None:
    if slices > MAX_SLICES:
        raise InputError(f"A generated head has at most {MAX_SLICES} slices.")
    check_path_unused(output_directory / "truth.csv")
    truth_rows = []
    with stage_output(output_directory) as staging_directory, show_progress("Generating") as progress:
        for case_number, findings in enumerate(sample_findings(cases, seed), start=1):
            case_label = f"case{case_number:03}"
            motion_free, motion_corrupted = generate_case(findings, slices, seed, case_number, moving_fraction)
            write_volume(motion_free, staging_directory / case_label / "reference.nii", description="Generated head")
            write_volume(
                motion_corrupted,
                staging_directory / case_label / "motion.nii",
                description="Generated head, simulated motion",
            )
            truth_rows.append([case_label, *(int(name in findings) for name in FINDINGS)])
            progress(case_number / cases)
        (staging_directory / "truth.csv").write_bytes(encode_csv(["case", *FINDINGS], truth_rows))
