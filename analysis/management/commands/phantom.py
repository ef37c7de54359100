import re
from argparse import ArgumentParser
from pathlib import Path
from typing import Any

from analysis.phantom.checks import check_phantom
from analysis.phantom.figures import build_figures
from analysis.phantom.limits import SITE_LIMITS_FILE, load_limits
from analysis.phantom.protocols import DEFAULT_PROTOCOL, DEGRADATIONS, NO_DEGRADATION, PROTOCOLS, SEVERITIES
from analysis.report.phantom_report import PhantomReport
from analysis.report.phantom_tables import format_summary
from imaging.files import read_single_series, read_volume, write_volume
from imaging.modalities import CT
from readerstudy.common.errors import InputError
from readerstudy.core import correctors
from readerstudy.management.base import FileCommand

# The description that `correct` writes. It has the first 12 digits of the model's hash.
CORRECTION_DESCRIPTION = re.compile(r"(?:Motion corrected|Processed) ([0-9a-f]{12})\b")
DEGRADED_FILE = "degraded.nii.gz"


class Command(FileCommand):
    help = "Measure a scan of the ACR CT phantom, and write phantom.json and report.html."

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("scan", type=Path, help="a DICOM folder or archive, or a NIfTI file")
        parser.add_argument("--out", type=Path, required=True, metavar="DIR", help="the folder for the two files")
        parser.add_argument("--protocol", choices=PROTOCOLS, default=DEFAULT_PROTOCOL, help="default: %(default)s")
        parser.add_argument("--corrected", type=Path, metavar="SCAN", help="the scan, or --degraded, after correction")
        parser.add_argument("--degraded", type=Path, metavar="SCAN", help=f"the {DEGRADED_FILE} of an earlier run")
        parser.add_argument(
            "--degradation",
            choices=DEGRADATIONS,
            help=f"what to add before the model (default: motion). With no model, write the result as {DEGRADED_FILE}",
        )
        parser.add_argument("--severity", choices=SEVERITIES, default="mixed", help="default: %(default)s")
        parser.add_argument("--kvp", type=float, help="the tube voltage, for a file that does not record it")
        parser.add_argument(
            "--limits",
            type=Path,
            metavar="FILE",
            help=f"the site's limits as a CSV or Excel table (default: {SITE_LIMITS_FILE} in the home folder, if any)",
        )
        correctors.load_command_backend().add_model_options(parser)

    def handle(self, *args: Any, **options: Any) -> None:
        scan, corrected, output_directory = options["scan"], options["corrected"], Path(options["out"])
        backend, limits = correctors.load_command_backend(), load_limits(options["limits"])
        degradation = _resolve_degradation(options)
        runner, volume = backend.load_model(options), read_volume(scan)
        if runner and runner.modality not in ("", CT.code):
            raise InputError(f"{runner.name} is for {runner.modality}, and the phantom scan is CT.")
        evaluation = check_phantom(
            volume, protocol=options["protocol"], kvp=options["kvp"], limits=limits, name=str(scan)
        )
        metadata, model = {"Scan": scan.absolute().name}, None
        if options["degraded"]:
            volume = read_volume(options["degraded"])
            evaluation = evaluation.measure_degraded(volume, None, name=str(options["degraded"]))
            metadata["Degraded scan"] = Path(options["degraded"]).absolute().name
        elif degradation != NO_DEGRADATION:
            simulation = correctors.DegradationParameters(
                degradation=degradation,
                severity=options["severity"],
                seed=options["seed"],
                heights_mm=evaluation.module_heights_mm,
            )
            volume = backend.degrade_volume(volume, options["device"], **simulation)
            evaluation = evaluation.measure_degraded(volume, simulation)
        if runner:
            evaluation = evaluation.measure_corrected(backend.run_model(runner, volume))
            model = {"name": runner.name, "sha256": runner.sha256}
            metadata["Model"] = f"{runner.name} (SHA-256 {runner.sha256})"
        elif corrected:
            series = read_single_series(corrected)
            evaluation = evaluation.measure_corrected(series.volume, name=str(corrected))
            metadata["Corrected scan"] = Path(corrected).absolute().name
            if match := CORRECTION_DESCRIPTION.match(series.description):
                model = {"sha256_prefix": match[1], "description": series.description}
                metadata["Model"] = series.description
        check = {"name": metadata["Scan"], "corrected_scan": metadata.get("Corrected scan")}
        result = {"check": check, "model": model} | evaluation.result
        PhantomReport(result=result, figures=build_figures(evaluation), metadata=metadata).write_files(output_directory)
        self.stdout.write("\n".join(format_summary(result)))
        self.stdout.write(f"Wrote {output_directory / 'report.html'} and phantom.json")
        if degradation != NO_DEGRADATION and not runner:
            write_volume(volume, output_directory / DEGRADED_FILE, description=f"Simulated {degradation}")
            self.stdout.write(
                f"Process {output_directory / DEGRADED_FILE}, then give it as --degraded with --corrected"
            )


def _resolve_degradation(options: dict[str, Any]) -> str:
    """Return the degradation to simulate. Raise InputError for options that contradict each other."""
    has_model = bool(options["model"]) or options["run"] is not None
    if has_model and options["corrected"]:
        raise InputError("Give either a model or --corrected, not both.")
    if options["degradation"] not in (None, NO_DEGRADATION) and (options["degraded"] or options["corrected"]):
        raise InputError(
            f"--degradation makes a new degraded scan. With --corrected, give the {DEGRADED_FILE} that it was made "
            "from as --degraded, and no --degradation."
        )
    return options["degradation"] or ("motion" if has_model and not options["degraded"] else NO_DEGRADATION)
