"""Times converting a DICOM series to .nii.gz, and importing it into a study, versus dicom2nifti, in alternating runs.

python -m venv PEER && PEER/bin/pip install dicom2nifti pylibjpeg pylibjpeg-openjpeg
READERSTUDY_TEST_DATA=DATA python benchmarks/importing.py --peer-python PEER/bin/python
"""

import argparse
import os
import statistics
import subprocess
import sys
import tarfile
import tempfile
import time
from pathlib import Path

import pydicom

ROOT = Path(__file__).parent.parent
REAL_SERIES = {
    "CT 512×512×54, tilted": ("dicom/ct_philips_tilt_localizer_study", "S2010"),
    "CT 512×512×30, JPEG lossless": ("dicom/ct_cq500_jpeg_lossless_tilt", ""),
    "CT 512×512×81, phantom": ("acr/acr_ge_120kvp_2p5mm", ""),
    "MR 256×256×4, JPEG 2000": ("dicom/mr_compressed_series", "j2k/001"),
    "MR 256×256×8, enhanced": ("dicom/mr_enhanced_multiframe", "philips/001"),
}
# Prints the duration in seconds of a second conversion, which is the cost in a worker that is already running.
TIMING_SCRIPT = """
import sys, time
convert(sys.argv[1], sys.argv[2] + "/first")
start = time.perf_counter()
convert(sys.argv[1], sys.argv[2] + "/second")
print(time.perf_counter() - start)
"""
CONVERT_SCRIPT = """
from pathlib import Path
from imaging.convert import convert_images
def convert(source, output): convert_images(Path(source), Path(output), suffix=".nii.gz", report=len)
"""
IMPORT_SCRIPT = """
import os, sys
from pathlib import Path
os.environ.update(READERSTUDY_HOME=sys.argv[2], DJANGO_SETTINGS_MODULE="readerstudy.site.settings")
import django
django.setup()
from django.core.management import call_command
from imaging.files import read_volume
from readerstudy.cases.importing.local import import_from_path
from readerstudy.models import User
from readerstudy.design.studies import create_study
call_command("migrate", verbosity=0, skip_checks=True)
user, modality = User.objects.create(username="coordinator"), read_volume(sys.argv[1]).modality
studies = [create_study(user, name="Study", modality=modality) for _ in range(2)]
(case := Path(sys.argv[2], "case")).mkdir()
(case / "motion").symlink_to(sys.argv[1])
def convert(source, out): assert import_from_path(studies.pop(), case).links
"""
# dicom2nifti rejects tilted scans by default. Neither tool reorients or resamples here.
DICOM2NIFTI_SCRIPT = """
import dicom2nifti
dicom2nifti.settings.disable_validate_orthogonal()
def convert(source, output): dicom2nifti.dicom_series_to_nifti(source, output + ".nii.gz", reorient_nifti=False)
"""
SINGLE_RUN_SCRIPT = "import sys; convert(sys.argv[1], sys.argv[2] + '/only')"


def extract_series(data_directory: Path, scratch_directory: Path, archive_name: str, subdirectory: str) -> Path:
    with tarfile.open(data_directory / f"{archive_name}.tar.xz") as archive:
        archive.extractall(scratch_directory, filter="data")
    directory = scratch_directory / Path(archive_name).name / subdirectory
    (directory / "DIRFILE").unlink(missing_ok=True)
    return directory


def write_synthetic_series(
    source_directory: Path, output_directories: list[Path], slice_count: int, pixel_stride: int
) -> None:
    """Write a series of `slice_count` slices, each for a different patient, to each of `output_directories`.

    The slices cycle through those in `source_directory`, subsampled by `pixel_stride`.
    """
    slices = [pydicom.dcmread(path) for path in sorted(source_directory.iterdir())]
    planes = [dataset.pixel_array[::pixel_stride, ::pixel_stride].copy() for dataset in slices]
    spacing = [float(length) * pixel_stride for length in slices[0].PixelSpacing]
    for patient_index, output_directory in enumerate(output_directories):
        output_directory.mkdir(parents=True)
        series_attributes = {
            "PatientID": f"P{patient_index}",
            "SeriesInstanceUID": pydicom.uid.generate_uid(),
            "PixelSpacing": spacing,
        }
        for index in range(slice_count):
            dataset, plane = slices[index % len(slices)], planes[index % len(slices)]
            plane[0, 0] = 1000 + patient_index  # Makes each scan unique, so that none is detected as a duplicate.
            dataset.update(
                series_attributes | {"ImagePositionPatient": [0.0, 0.0, float(index)], "InstanceNumber": index + 1}
            )
            dataset.set_pixel_data(plane, "MONOCHROME2", dataset.BitsStored)
            dataset.save_as(output_directory / f"{index}.dcm")


def time_command(*command: str | Path) -> tuple[float, str]:
    """Run `command` with a temporary directory as its last argument, and return its wall-clock seconds and stdout."""
    with tempfile.TemporaryDirectory() as output_directory:
        start = time.perf_counter()
        stdout = subprocess.run(
            [*command, output_directory], cwd=ROOT, check=True, capture_output=True, text=True
        ).stdout
        return time.perf_counter() - start, stdout


def format_speedup(seconds: float, baseline_seconds: float) -> str:
    return f"{seconds:.2f} s ({baseline_seconds / seconds:.1f}×)"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--peer-python", required=True)
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--only", default="", help="time only the series whose title holds this")
    options = parser.parse_args()
    print("| Series | dicom2nifti, whole process | `convert_images` | dicom2nifti, loaded | Convert | Import |")
    print("|---" * 6 + "|")
    with tempfile.TemporaryDirectory() as scratch_directory:
        for title, series_location in REAL_SERIES.items():
            if options.only not in title:
                continue
            directory = extract_series(
                Path(os.environ["READERSTUDY_TEST_DATA"]), Path(scratch_directory), *series_location
            )
            timings = [
                (
                    time_command(options.peer_python, "-c", DICOM2NIFTI_SCRIPT + SINGLE_RUN_SCRIPT, directory)[0],
                    time_command(sys.executable, "manage.py", "convert_images", directory, "--out")[0],
                    float(time_command(options.peer_python, "-c", DICOM2NIFTI_SCRIPT + TIMING_SCRIPT, directory)[1]),
                    float(time_command(sys.executable, "-c", CONVERT_SCRIPT + TIMING_SCRIPT, directory)[1]),
                    float(time_command(sys.executable, "-c", IMPORT_SCRIPT + TIMING_SCRIPT, directory)[1]),
                )
                for _ in range(options.repeats)
            ]
            baseline_process_seconds, command_seconds, baseline_seconds, convert_seconds, import_seconds = map(
                statistics.median, zip(*timings, strict=True)
            )
            cells = [f"{baseline_process_seconds:.2f} s", format_speedup(command_seconds, baseline_process_seconds)]
            cells += [
                f"{baseline_seconds:.2f} s",
                format_speedup(convert_seconds, baseline_seconds),
                format_speedup(import_seconds, baseline_seconds),
            ]
            print(f"| {title} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
