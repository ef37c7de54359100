"""The default test's false-positive rate and interval coverage, on Roe and Metz's (1997) simulated studies.

python benchmarks/roe_metz.py [--trials 2000] [--design crossed|split-plot|missing]
"""

import argparse
import itertools
import sys
from pathlib import Path

import numpy as np
from scipy import special

sys.path.insert(0, str(Path(__file__).parent.parent))

from analysis.stats import accuracy
from analysis.stats.mrmc import ObuchowskiRocketteModel

# The first letter is the correlation of the data, the second the readers' variance.
# Variances of case, arm × case, reader × case and error.
CASE_VARIANCES = {"H": (0.3, 0.3, 0.2, 0.2), "L": (0.1, 0.1, 0.2, 0.6)}
# The variance of reader, and equally of arm × reader, keyed by the separation of the class means.
READER_VARIANCES = {"L": {0.75: 0.0055, 1.5: 0.0055}, "H": {0.75: 0.011, 1.5: 0.030}}
# The second arm's additional class separation, used to measure coverage.
SEPARATION_INCREASE = 0.25


def simulate_scores(
    rng: np.random.Generator, structure: str, reader_count: int, truth: np.ndarray, separation: float
) -> np.ndarray:
    """Return scores for two arms of equal accuracy, with shape (arm, reader, case)."""
    shapes = [(1, 1), (2, 1), (1, reader_count), (2, reader_count)]
    scores = separation * truth
    for variance, shape in zip(CASE_VARIANCES[structure[0]], shapes, strict=True):
        scores = scores + rng.normal(0, variance**0.5, (*shape, len(truth)))
    for arm_count in (1, 2):
        scores += rng.normal(0, READER_VARIANCES[structure[1]][separation] ** 0.5, (arm_count, reader_count, 2))[
            ..., truth
        ]
    return scores


def generate_missing_mask(rng: np.random.Generator, design: str, shape: tuple[int, ...]) -> np.ndarray:
    if design == "split-plot":
        return np.broadcast_to(np.arange(shape[1])[:, None] % 2 != np.arange(shape[2]) % 2, shape)
    return rng.random(shape) < (0.2 if design == "missing" else 0)


def estimate_error_rates(
    structure: str, reader_count: int, case_count: int, separation: float, trial_count: int, design: str
) -> np.ndarray:
    """Return the false-positive rate, the coverage of the AUC difference and the coverage of one arm's AUC."""
    rng = np.random.default_rng([1997, *structure.encode(), reader_count, case_count, int(100 * separation)])
    truth = np.repeat([0, 1], case_count)
    difference_sd = (2 + 4 * READER_VARIANCES[structure[1]][separation]) ** 0.5
    first_auc, second_auc = special.ndtr(np.array([separation, separation + SEPARATION_INCREASE]) / difference_sd)
    outcomes = []
    for _ in range(trial_count):
        scores = simulate_scores(rng, structure, reader_count, truth, separation)
        scores[generate_missing_mask(rng, design, scores.shape)] = np.nan
        null_model = ObuchowskiRocketteModel(accuracy.compute_auc(scores[:, :, None], truth[None]))
        scores[1] += SEPARATION_INCREASE * truth
        difference, single_arm = (
            ObuchowskiRocketteModel(accuracy.compute_auc(scores[:, :, None], truth[None])).estimate_difference(0, 1),
            null_model.estimate_arm(0),
        )
        outcomes.append(
            [
                null_model.estimate_difference(0, 1).compute_p_value().value < 0.05,
                difference.compute_interval().low <= second_auc - first_auc <= difference.compute_interval().high,
                single_arm.compute_interval().low <= first_auc <= single_arm.compute_interval().high,
            ]
        )
    return np.mean(outcomes, axis=0)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=2000)
    parser.add_argument("--design", choices=["crossed", "split-plot", "missing"], default="crossed")
    options = parser.parse_args()
    print("| Structure | Readers | Cases | AUC | False positives | Coverage of the difference | Coverage of one AUC |")
    print("|---|---|---|---|---|---|---|")
    rate_rows = []
    for structure, reader_count, case_count, separation in itertools.product(
        ("HL", "LL", "HH", "LH"), (3, 5), (25, 50), (0.75, 1.5)
    ):
        rate_rows.append(
            estimate_error_rates(structure, reader_count, case_count, separation, options.trials, options.design)
        )
        formatted_rates = " | ".join(f"{rate:.1%}" for rate in rate_rows[-1])
        auc = {0.75: "0.70", 1.5: "0.85"}[separation]
        print(f"| {structure} | {reader_count} | {case_count} + {case_count} | {auc} | {formatted_rates} |", flush=True)
    mean_rates = np.mean(rate_rows, axis=0)
    print(f"| **Average** | | | | {' | '.join(f'**{rate:.1%}**' for rate in mean_rates)} |")
    return int(not 0.04 <= mean_rates[0] <= 0.06)


if __name__ == "__main__":
    sys.exit(main())
