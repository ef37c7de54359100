"""The `measures` rows of the results: each arm's image measures, averaged over cases."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product

import numpy as np

from analysis.stats.dataset import AnalysisDataset, build_comparison_key
from analysis.stats.estimate import Array, Estimate, estimate_mean
from analysis.stats.results import Results
from readerstudy.common.tables import Table

RESULTS_TABLE = "measures"
MEASURE_COLUMNS = ("case", "arm", "series_type", "measure", "value")
SOURCE_COLUMNS = ("arm", "input_arm", "kind", "model", "version", "sha256", "settings", "cases")
NO_COMMON_GRID_NOTE = "No case has this arm on the grid of a reference arm."


@dataclass(frozen=True)
class Measure:
    """missing_note: the reason that an arm has no value. digits: the decimals that reports show."""

    label: str
    method: str
    digits: int
    missing_note: str = NO_COMMON_GRID_NOTE
    needs_reference: bool = True


_ANATOMY = "against the reference, over its anatomy"
_NO_PSNR_NOTE = "No case has this arm on the grid of a reference arm and different from it."
_NO_TISSUE_NOTE = "No case has enough soft tissue with noise for the automatic estimate."
_NO_REGION_NOTE = "No case has the regions that this needs."
REGION_PREFIX = "region_"
MEASURES = {
    "ssim": Measure("SSIM", f"SSIM {_ANATOMY}; 7 by 7 windows; range from air to the reference's maximum", 3),
    "psnr": Measure("PSNR, dB", f"PSNR {_ANATOMY}; range from air to the reference's maximum", 1, _NO_PSNR_NOTE),
    "window_ssim": Measure("SSIM in the window", f"SSIM {_ANATOMY}, clipped to the default window", 3),
    "window_psnr": Measure(
        "PSNR in the window, dB", f"PSNR {_ANATOMY}, clipped to the default window", 1, _NO_PSNR_NOTE
    ),
    "mae": Measure("Mean absolute error", f"Mean absolute error {_ANATOMY}", 2),
    "rmse": Measure("RMS error", f"Root mean square error {_ANATOMY}", 2),
    "region_noise": Measure("Noise, in regions", "SD in the coordinator's regions", 2, _NO_REGION_NOTE, False),
    "region_snr": Measure("SNR, in regions", "Mean in the signal region, over noise", 2, _NO_REGION_NOTE, False),
    "region_cnr": Measure("CNR, in regions", "Signal minus background region, over noise", 2, _NO_REGION_NOTE, False),
    "noise": Measure("Noise, automatic", "Median SD of 6 mm soft-tissue patches", 2, _NO_TISSUE_NOTE, False),
    "cnr": Measure(
        "CNR, automatic",
        "Brightest minus darkest quarter of soft-tissue patches, over noise",
        2,
        _NO_TISSUE_NOTE,
        False,
    ),
}


def _load_values(dataset: AnalysisDataset, table: Table) -> dict[str, dict[tuple[str, str], Array]]:
    """Return the values by case index, by subgroup and then (measure, arm). Cases without ratings are left out."""
    case_indices = {case: index for index, case in enumerate(dataset.ratings.cases)}
    type_names = list(dict.fromkeys(table.columns["series_type"]))
    subgroups = {name: f"series_type={name}" if len(type_names) > 1 else "all" for name in type_names}
    values: dict[str, dict[tuple[str, str], Array]] = {
        subgroup: defaultdict(lambda: np.full(len(case_indices), np.nan)) for subgroup in subgroups.values()
    }
    key_columns = (table.columns[name] for name in MEASURE_COLUMNS[:-1])
    rows = zip(table.row_numbers, *key_columns, table.parse_numbers("value"), strict=True)
    for row_number, case, arm, series_type, measure, value in rows:
        if measure not in MEASURES:
            raise table.build_error(row_number, f"the measure “{measure[:60]}” is not one of {', '.join(MEASURES)}.")
        if case in case_indices:
            values[subgroups[series_type]][measure, arm][case_indices[case]] = value
    return values


def _iterate_series(
    dataset: AnalysisDataset, name: str, values: dict[tuple[str, str], Array]
) -> Iterator[tuple[str, str, Array]]:
    """Yield (arm, statistic, values by case) for each arm, and for each pair of arms with common cases."""
    measured_arms = [arm for arm in dataset.arms if np.isfinite(values[name, arm]).any()]
    # If the reference arm is the baseline, the plan has no reference.
    reference = dataset.reference or (dataset.plan.baseline if measured_arms else "")
    for arm in dataset.arms:
        if arm in measured_arms or not (MEASURES[name].needs_reference and arm == reference):
            yield arm, "mean", values[name, arm]
    for first_arm, second_arm in dataset.pairs:
        if np.isfinite(differences := values[name, second_arm] - values[name, first_arm]).any():
            yield build_comparison_key(first_arm, second_arm), "mean_difference", differences


def add_measure_rows(dataset: AnalysisDataset, results: Results, table: Table) -> None:
    """Add the mean and SD of each measure in `table`, which has `MEASURE_COLUMNS`, and the paired differences."""
    for (subgroup, values), (name, measure) in product(_load_values(dataset, table).items(), MEASURES.items()):
        if name.startswith(REGION_PREFIX) and name not in table.columns["measure"]:
            continue
        for arm, statistic, case_values in _iterate_series(dataset, name, values):
            is_measured = np.isfinite(case_values)
            known_values = case_values[is_measured]
            writer = results.get_row_writer(
                RESULTS_TABLE,
                name,
                arm,
                subgroup,
                n=len(known_values),
                patient_count=dataset.count_patients(is_measured),
                excluded_count=len(case_values) - len(known_values) if len(known_values) else 0,
            )
            mean = Estimate(note=measure.missing_note)
            if len(known_values):
                mean = estimate_mean(known_values, dataset.patients[is_measured]).compute_interval(dataset.plan.alpha)
            writer.add_row(statistic, mean, f"{measure.method}; t interval over cases")
            if statistic == "mean" and len(known_values) > 1:
                writer.add_row("sd", known_values.std(ddof=1), "Over cases")
