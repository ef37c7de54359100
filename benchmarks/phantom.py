"""The ACR checks on the real scans in READERSTUDY_TEST_DATA/acr.

python benchmarks/phantom.py speed PYLINAC_PYTHON   times them versus pylinac, which needs its own environment
python benchmarks/phantom.py sizes                  times the command and the page on a small scan and on large ones
python benchmarks/phantom.py model [MODEL]          prints their measurements before and after a correction model
"""

import argparse
import json
import os
import re
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
from playwright.sync_api import sync_playwright

from analysis.phantom.protocols import CHECKS
from analysis.phantom.verdicts import get_limit, get_measurement, get_scans
from analysis.report.phantom_tables import format_measurement
from benchmarks.viewer import open_cold_page
from imaging.files import read_volume, write_volume
from tests.server import start_command

ROOT = Path(__file__).resolve().parent.parent
MANAGE = [sys.executable, str(ROOT / "manage.py")]

# Each script takes a scan directory and an output path, and prints the seconds to load and measure, excluding imports.
PHANTOM_CHECK_SCRIPT = """
import sys, time
import imaging.dicom.series
from analysis.phantom.checks import check_phantom
from imaging.files import read_volume
start = time.perf_counter()
check_phantom(read_volume(sys.argv[1]))
print(time.perf_counter() - start)
"""
PYLINAC_SCRIPT = """
import sys, time
from pylinac import ACRCT
start = time.perf_counter()
scan = ACRCT(sys.argv[1])
scan.analyze()
scan.results_data()
print(time.perf_counter() - start)
scan.publish_pdf(sys.argv[2])
"""


def time_command(*command: str | Path) -> tuple[float, subprocess.CompletedProcess]:
    start = time.perf_counter()
    process = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, env=os.environ | {"MPLBACKEND": "Agg"})
    return time.perf_counter() - start, process


def time_command_or_exit(*command: str | Path) -> tuple[float, str]:
    seconds, process = time_command(*command)
    if process.returncode:
        sys.exit(process.stderr)
    return seconds, process.stdout


def benchmark_speed(scans: list[Path], scratch_directory: Path, pylinac_python: str, repeat_count: int) -> None:
    print("| Scan | Load and measure | pylinac | Ratio | Command, with report | pylinac, with PDF | Ratio |")
    print("|---|---|---|---|---|---|---|")
    for scan in scans:
        timings, pylinac_timings, error_name = [], [], ""
        for _ in range(repeat_count):
            check_seconds = float(time_command_or_exit(sys.executable, "-c", PHANTOM_CHECK_SCRIPT, scan)[1])
            timings.append(
                (check_seconds, time_command_or_exit(*MANAGE, "phantom", scan, "--out", scratch_directory / "out")[0])
            )
            seconds, process = time_command(
                pylinac_python, "-c", PYLINAC_SCRIPT, scan, scratch_directory / "pylinac.pdf"
            )
            if process.returncode:
                error_name = process.stderr.splitlines()[-1].split(":")[0]
            else:
                pylinac_timings.append((float(process.stdout), seconds))
        cells = []
        for column in (0, 1):
            median_seconds = statistics.median(times[column] for times in timings)
            if error_name:
                cells += [f"{median_seconds:.2f} s", f"fails ({error_name})", ""]
            else:
                pylinac_seconds = statistics.median(times[column] for times in pylinac_timings)
                cells += [
                    f"{median_seconds:.2f} s",
                    f"{pylinac_seconds:.2f} s",
                    f"{pylinac_seconds / median_seconds:.1f}×",
                ]
        print(f"| {scan.name} | {' | '.join(cells)} |")


def benchmark_scan_sizes(scans: list[Path], scratch_directory: Path) -> None:
    """Time the command and the page on a small scan and on `scans[0]` upsampled along z, then also in-plane."""
    volume, directories = read_volume(scans[0]), {"512×512×37": scans[-1]}
    for upsampling_factor in (1, 2):
        voxels = volume.voxels.repeat(4, axis=0).repeat(upsampling_factor, axis=1).repeat(upsampling_factor, axis=2)
        name = "×".join(map(str, voxels.shape[::-1]))
        directories[name] = scratch_directory / name
        affine = volume.affine @ np.diag([1 / upsampling_factor, 1 / upsampling_factor, 1 / 4, 1])
        write_volume(replace(volume, voxels=voxels, affine=affine), directories[name])
    print("| DICOM files | Command | Page, from sending the form to the result |\n|---|---|---|")
    with (
        start_command(scratch_directory / "home") as site,
        sync_playwright() as playwright,
        open_cold_page(playwright) as page,
    ):
        page.goto(re.findall(r"http://\S+/join/\S+", site.startup_output)[0])
        page.fill("[name=username]", "physicist")
        for field in page.locator("[type=password]").all():
            field.fill("a long test password")
        with page.expect_navigation():
            page.keyboard.press("Enter")

        def time_upload(directory: Path) -> float:
            page.goto(f"{site.url}/phantom/")
            page.fill("[name=name]", directory.name)
            page.set_input_files("[name=scan]", [path for path in directory.rglob("*") if path.is_file()])
            start = time.perf_counter()
            page.get_by_role("button", name="Measure").click()
            page.locator(".acr").wait_for()
            return time.perf_counter() - start

        for name, directory in directories.items():
            timings = [
                (
                    time_command_or_exit(*MANAGE, "phantom", directory, "--out", scratch_directory)[0],
                    time_upload(directory),
                )
                for _ in range(3)
            ]
            print("| {} | {:.1f} s | {:.1f} s |".format(name, *np.median(timings, axis=0)))


def benchmark_model(scans: list[Path], scratch_directory: Path, model_name: str | None) -> None:
    results = {}
    for scan in scans:
        # The adult-abdomen protocol defines every adult-head limit, plus a resolution limit.
        time_command_or_exit(
            *MANAGE,
            "phantom",
            scan,
            "--model",
            model_name or "ct",
            "--protocol",
            "adult-abdomen",
            "--out",
            scratch_directory,
        )
        results[scan.name] = json.loads((scratch_directory / "phantom.json").read_text())

    def format_cell(result: dict, measurements: dict, check: str) -> str:
        verdict = measurements["verdicts"][check]
        value = format_measurement(check, get_measurement(measurements, check), get_limit(result, check))
        return value if verdict == "not_applicable" else f"{value} ({verdict})"

    print(f"| As acquired → degraded → corrected | {' | '.join(results)} |\n|---|{'---|' * len(results)}")
    for check, definition in CHECKS.items():
        cells = (
            " → ".join(
                format_cell(scan_result, measurements, check) for measurements in get_scans(scan_result).values()
            )
            for scan_result in results.values()
        )
        print(f"| {definition.label} | {' | '.join(cells)} |")
    change_cells = ("no" if result["corrected"]["unchanged"] else "yes" for result in results.values())
    print(f"| Measured slices changed | {' | '.join(change_cells)} |")
    if worsened_checks := [f"{scan}: {check}" for scan, result in results.items() for check in result["worsened"]]:
        sys.exit(f"Worse after correction: {'; '.join(worsened_checks)}")
    print("\nNo verdict is worse after correction.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    commands = parser.add_subparsers(dest="command", required=True)
    speed_parser = commands.add_parser("speed")
    speed_parser.add_argument("pylinac_python")
    speed_parser.add_argument("--repeats", type=int, default=5)
    commands.add_parser("sizes")
    commands.add_parser("model").add_argument("model", nargs="?")
    options = parser.parse_args()
    if not (archives := sorted(Path(os.environ.get("READERSTUDY_TEST_DATA", ""), "acr").glob("*.tar.xz"))):
        sys.exit("Set READERSTUDY_TEST_DATA to the directory that contains acr/.")
    with tempfile.TemporaryDirectory() as directory:
        scratch_directory = Path(directory)
        for archive in archives:
            shutil.unpack_archive(archive, scratch_directory / "scans", filter="data")
        scans = sorted((scratch_directory / "scans").iterdir())
        if options.command == "speed":
            benchmark_speed(scans, scratch_directory, options.pylinac_python, options.repeats)
        elif options.command == "sizes":
            benchmark_scan_sizes(scans, scratch_directory)
        else:
            benchmark_model(scans, scratch_directory, options.model)


if __name__ == "__main__":
    main()
