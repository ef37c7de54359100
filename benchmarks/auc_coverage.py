"""The coverage of one arm's 95% interval on Roe and Metz's simulated studies: Hillis's, and the report's.

python benchmarks/auc_coverage.py [--trials 2000] [--design crossed|split-plot|missing]
"""

import argparse
import itertools
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
from scipy import special

sys.path.insert(0, str(Path(__file__).parent.parent))

from analysis.stats import accuracy, roc
from analysis.stats.mrmc import ObuchowskiRocketteModel
from benchmarks.roe_metz import READER_VARIANCES, generate_missing_mask, simulate_scores

MIN_COVERAGE = 0.93


def compute_aucs(scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the AUCs and jackknife covariances of all trials, for untied `scores` (trial, reader, case).

    The first half of the cases is negative.
    """
    negatives, positives = np.split(scores, 2, axis=2)
    is_win = positives[..., None, :] > negatives[..., None]
    case_wins = np.concatenate([is_win.sum(axis=3), is_win.sum(axis=2)], axis=2)
    is_positive = np.arange(scores.shape[2]) >= negatives.shape[2]
    class_masks = [~np.isnan(scores) & mask for mask in (is_positive, ~is_positive)]
    wins = case_wins.sum(axis=2) / 2
    leave_one_out_aucs = (wins[..., None] - case_wins) / np.multiply(*map(roc.sum_other_cases, class_masks))
    covariances = np.array([accuracy.compute_jackknife_covariance(values) for values in leave_one_out_aucs])
    return wins / np.multiply(*(mask.sum(axis=2) for mask in class_masks)), covariances


def estimate_coverages(
    structure: str, reader_count: int, case_count: int, separation: float, trial_count: int, design: str
) -> np.ndarray:
    rng = np.random.default_rng([1997, *structure.encode(), reader_count, case_count, int(100 * separation)])
    truth = np.repeat([0, 1], case_count)
    true_auc = special.ndtr(separation / (2 + 4 * READER_VARIANCES[structure[1]][separation]) ** 0.5)
    scores = np.empty((trial_count, reader_count, len(truth)))
    for trial in range(trial_count):
        both_arms = simulate_scores(rng, structure, reader_count, truth, separation)
        scores[trial] = np.where(generate_missing_mask(rng, design, both_arms.shape), np.nan, both_arms)[0]
    aucs, covariances = compute_aucs(scores)
    first_accuracy = accuracy.compute_auc(scores[:1, :, None], truth[None])
    np.testing.assert_allclose(first_accuracy.values[0], aucs[0])
    outcomes = []
    for values, covariance in zip(aucs, covariances, strict=True):
        trial_accuracy = replace(first_accuracy, values=values[None], covariance=covariance[None, :, None])
        truncated_model = ObuchowskiRocketteModel(trial_accuracy, truncates_reader_variance=True)
        intervals = [
            ObuchowskiRocketteModel(trial_accuracy).estimate_arm(0).compute_interval(),
            truncated_model.estimate_arm(0).compute_logit_interval(0.05, (0, 1)),
        ]
        outcomes.append([interval.low <= true_auc <= interval.high for interval in intervals])
    return np.mean(outcomes, axis=0)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=2000)
    parser.add_argument("--design", choices=["crossed", "split-plot", "missing"], default="crossed")
    options = parser.parse_args()
    print("| Structure | Readers | Cases a class | Separation | `auc` | `auc_logit_ci` |\n|---|---|---|---|---|---|")
    coverages = []
    for cell in itertools.product(("HL", "LL", "HH", "LH"), (3, 5), (25, 50), (0.75, 1.5)):
        coverages.append(estimate_coverages(*cell, options.trials, options.design))
        print(f"| {' | '.join(map(str, cell))} | {coverages[-1][0]:.1%} | {coverages[-1][1]:.1%} |", flush=True)
    summaries = [f"{rates.mean():.1%} ({rates.min():.1%} to {rates.max():.1%})" for rates in np.transpose(coverages)]
    print(f"| **Mean (range)** | | | | {' | '.join(summaries)} |")
    return int(np.min(coverages, axis=0)[1] < MIN_COVERAGE)


if __name__ == "__main__":
    sys.exit(main())
