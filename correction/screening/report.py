"""The report of a screening, as template context and as a standalone page."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from correction.engine.evaluation.verdicts import CRITERIA, Figure, Verdict
from correction.engine.simulation.severities import DEGRADATIONS
from correction.screening.results import ScreeningRecord, describe_record, load_figures
from imaging.modalities import get_modality
from readerstudy.common.text import format_count
from readerstudy.core.standalone_pages import render_standalone_page

FINDING_GROUPS = {
    "bright": "Bright, deep",
    "dark": "Dark, deep",
    "skull": "Bright, 2 to 6 mm from the skull",
    "rim": "Crescent against the skull",
    "small": "Round, 4 to 6 mm",
    "medium": "Round, 6 to 8 mm",
    "large": "Round, 8 to 10 mm",
}
QUALITY_FIGURES = {
    "detectability": "Detectability d′",
    "auc": "Detectability AUC",
    "mae": "Mean absolute error",
    "ssim": "SSIM",
    "psnr": "PSNR, dB",
    "sharpness": "Edge sharpness",
    "nps_sd": "Noise, standard deviation",
    "nps_frequency": "Noise, mean frequency per mm",
}
# By label, the figure for degraded scans and that for clean scans.
CHANGE_FIGURES = {
    "Invented spots per scan": ("invented_spots", "still_invented_spots"),
    "Invented volume per scan, ml": ("invented_ml", "still_invented_ml"),
    "Share of findings faded": ("faded", "still_faded"),
    "Edge sharpness": ("sharpness_after", "still_sharpness"),
    "Mean change of soft tissue, HU": ("", "still_change_hu"),
    "SSIM with the input": ("", "still_ssim"),
}
VERDICT_STYLES = {Verdict.HELPS: "pass", Verdict.NO_EFFECT: "minor", Verdict.HARMS: "fail"}
CHART_LEFT, CHART_WIDTH, CHART_BOTTOM, CHART_HEIGHT = 55, 370, 210, 200
CHART_DECADE_COUNT = 4


@dataclass(frozen=True)
class Cell:
    """detail: secondary text, such as an interval. style: a `report-verdict-` suffix that makes the text a badge."""

    text: str
    detail: str = ""
    style: str = ""


@dataclass(frozen=True)
class Table:
    title: str
    header: list[str]
    rows: list[list[Cell]]
    note: str


def format_figure(figure: Figure | None) -> Cell:
    if not figure:
        return Cell("–")
    decimals = 2 if abs(figure.value) >= 10 else 3
    interval = "" if figure.ci_low is None else f"({figure.ci_low:z.{decimals}f} to {figure.ci_high:z.{decimals}f})"
    return Cell(f"{figure.value:z.{decimals}f}", interval)


def build_report_context(record: ScreeningRecord) -> dict:
    figures = load_figures(record)
    galleries = {"Worst losses": record["losses"], "Largest inventions": record["inventions"]}
    return {
        "record": record,
        "summary": describe_record(record),
        "method": _describe_method(record),
        "tables": [_build_rule_table(figures), *_build_figure_tables(figures, record["modality"])],
        "chart": _build_spectrum_chart(record),
        "galleries": galleries if record["has_gallery"] else {},
    }


def render_report(records: Sequence[ScreeningRecord]) -> bytes:
    return render_standalone_page("screening/report.html", {"reports": list(map(build_report_context, records))})


def _describe_method(record: ScreeningRecord) -> str:
    settings, modality = record["settings"], get_modality(record["modality"])
    scans = format_count(record["case_count"], f"{modality.label} scan")
    simulation = f"{DEGRADATIONS[settings['degradation']].lower()} ({settings['severity']}, seed {settings['seed']})"
    if not record["pair_count"]:
        return f"{scans}, with simulated {simulation}."
    return (
        f"{scans} in {format_count(record['pair_count'], 'supplied pair')}. Findings go through a pair's recorded "
        f"motion or, if a scan has no record, through simulated {simulation}."
    )


def _build_rule_table(figures: dict[str, Figure]) -> Table:
    rows = []
    for criterion in CRITERIA:
        if not (figure := figures.get(criterion.figure)):
            continue
        caution = "interval crosses the limit" if figure.ci_low is not None and not criterion.is_certain(figure) else ""
        is_met = criterion.is_met(figure.value)
        rows.append(
            [
                Cell(criterion.description[0].upper() + criterion.description[1:], criterion.figure),
                Cell(f"{'≥' if criterion.is_upper else '≤'} {criterion.limit:g}"),
                format_figure(figure),
                Cell("Yes", caution, VERDICT_STYLES[criterion.verdict]) if is_met else Cell("No", caution),
            ]
        )
    note = (
        "A model harms if it meets any criterion of harm, whatever it does to the error. Otherwise it helps if it "
        "lowers the error or raises detectability. Brackets hold 95% intervals over scans."
    )
    return Table("The rule", ["The model", "Limit", "Value", "Met"], rows, note)


def _build_figure_tables(figures: dict[str, Figure], modality: str) -> list[Table]:
    def build_rows(names_by_label: dict[str, tuple[str, ...]]) -> list[list[Cell]]:
        return [
            [Cell(label), *(format_figure(figures.get(name)) for name in names)]
            for label, names in names_by_label.items()
            if figures.keys() & names
        ]

    finding_names: dict[str, tuple[str, ...]] = {
        f"{label} ({figures[name].sample_count})": (f"{name}_before", name, f"faded_{name}", f"still_{name}")
        for name, label in FINDING_GROUPS.items()
        if name in figures
    }
    units = (
        "Error and noise are in HU."
        if get_modality(modality).is_hounsfield
        else "The error is a fraction of the scan's 99.9th percentile, and noise is in 1/200 of it."
    )
    return [
        Table(
            "Contrast that findings keep",
            ["Finding (count)", "Before", "After", "Share faded", "In a clean scan"],
            build_rows(finding_names),
            "The median share of the true contrast. A finding is faded if it loses a fifth of what the input showed.",
        ),
        Table(
            "Inventions, and scans that needed nothing",
            ["Figure", "Degraded scans", "Clean scans"],
            build_rows(dict(CHANGE_FIGURES)),
            "An invented spot is brighter or darker than anything near it in both the truth and the model's input.",
        ),
        Table(
            "Detectability and image quality",
            ["Figure", "Before", "After"],
            build_rows({label: (f"{name}_before", f"{name}_after") for name, label in QUALITY_FIGURES.items()}),
            "Detectability is that of a channelised Hotelling observer, for deep findings in the scans' own anatomy. "
            f"Noise is the difference from the clean scan. {units}",
        ),
    ]


def _build_spectrum_chart(record: ScreeningRecord) -> dict | None:
    """Return the coordinates of the noise power spectra on a logarithmic axis, or None if they are empty."""
    points = [point for spectrum in record["spectra"].values() for point in spectrum if point[1] > 0]
    if not points:
        return None
    max_frequency = max(frequency for frequency, _ in points)
    max_exponent = math.ceil(math.log10(max(power for _, power in points)))
    min_exponent = max_exponent - CHART_DECADE_COUNT

    def compute_x(frequency: float) -> float:
        return round(CHART_LEFT + CHART_WIDTH * frequency / max_frequency, 1)

    def compute_y(power: float) -> float:
        decade_count = math.log10(max(power, 10.0**min_exponent)) - min_exponent
        return round(CHART_BOTTOM - CHART_HEIGHT * decade_count / CHART_DECADE_COUNT, 1)

    return {
        "curves": {
            stage: " ".join(f"{compute_x(frequency)},{compute_y(power)}" for frequency, power in spectrum)
            for stage, spectrum in record["spectra"].items()
        },
        "x_ticks": [(compute_x(tenths / 10), f"{tenths / 10:g}") for tenths in range(int(10 * max_frequency) + 1)],
        "y_ticks": [(compute_y(10.0**power), f"{10.0**power:g}") for power in range(min_exponent, max_exponent + 1)],
    }
