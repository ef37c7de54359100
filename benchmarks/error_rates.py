"""False-positive rates and coverage of the analyses that roe_metz.py does not simulate, at a nominal 5% and 95%.

python benchmarks/error_rates.py [--trials 1000] [--only simulate_marks ...]
"""

import argparse
import itertools
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from scipy import special

sys.path.insert(0, str(Path(__file__).parent.parent))

from analysis.stats import accuracy, arm_agreement, localization, ordinal, paired, reliability, roc, visual_grading
from analysis.stats.clusters import average_by_patient
from analysis.stats.endpoints.registry import VISUAL_GRADING
from analysis.stats.estimate import Array, Estimate, WaldEstimate
from analysis.stats.mrmc import ObuchowskiRocketteModel

ALPHA = 0.05
Outcomes = dict[str, bool]


@dataclass(frozen=True)
class Design:
    """Each scenario draws the scores of all its trials at once, with shape (trial, arm, reader, case)."""

    rng: np.random.Generator
    trial_count: int
    reader_count: int
    case_count: int

    @property
    def patients(self) -> np.ndarray:
        return np.arange(self.case_count)

    @property
    def truth(self) -> Array:
        return self.patients % 2.0

    def draw_effects(self, arm_count: int, **variances: float) -> Array:
        """Return a sum of normal effects. A keyword names its factors: a for arm, r for reader and c for case."""
        sizes = {"a": arm_count, "r": self.reader_count, "c": self.case_count}
        effects = np.zeros((self.trial_count, *sizes.values()))
        for factors, variance in variances.items():
            shape = [size if factor in factors else 1 for factor, size in sizes.items()]
            effects += self.rng.normal(0, variance**0.5, (self.trial_count, *shape))
        return effects

    def draw_confidences(self, arm_count: int) -> Array:
        """Return scores of equally accurate arms, whose readers differ in skill and in how each arm suits them."""
        skills = 1.5 + self.draw_effects(arm_count, r=0.02, ar=0.02)
        return skills * self.truth + self.draw_effects(arm_count, c=0.3, ac=0.2, rc=0.2, arc=0.3)

    def draw_grades(self, **variances: float) -> Array:
        """Return scores from 0 to 4 of two equal arms, from a cumulative-logit model with further effects."""
        effects = self.draw_effects(2, r=0.25, c=1, **variances)
        return np.digitize(effects + self.rng.logistic(size=effects.shape), [-3, -1, 1, 3]).astype(float)


def contains(estimate: Estimate, true_value: float) -> bool:
    return estimate.low <= true_value <= estimate.high


def rejects(estimate: WaldEstimate, alpha: float = ALPHA) -> bool:
    return estimate.compute_p_value().value < alpha


def estimate_reader_mean(values: accuracy.Accuracy) -> WaldEstimate:
    return ObuchowskiRocketteModel(values, truncates_reader_variance=True).estimate_arm(0)


def compare_means(outcomes: Array) -> WaldEstimate:
    return ObuchowskiRocketteModel(accuracy.compute_mean(outcomes[:, :, None])).estimate_difference(0, 1)


def simulate_shared_patients(design: Design) -> Iterator[Outcomes]:
    """Each patient has 1 to 3 cases, which share most of their effects."""
    patients = np.repeat(design.patients, 1 + design.patients % 3)
    truth = design.truth[None, patients]
    for patient_scores in design.draw_confidences(2):
        scores = patient_scores[..., patients] + design.rng.normal(0, 0.4, (*patient_scores.shape[:2], len(patients)))
        medians = np.median(scores, axis=1)
        model = ObuchowskiRocketteModel(accuracy.compute_auc(scores[:, :, None], truth, patients=patients))
        ranks = paired.compute_signed_ranks(average_by_patient(medians[1] - medians[0], patients))
        delong = roc.estimate_auc_difference(medians[:1], medians[1:], truth, patients)
        yield {
            "Shared patients, Obuchowski-Rockette: false positives": rejects(model.estimate_difference(0, 1)),
            "Shared patients, DeLong: false positives": rejects(delong),
            "Shared patients, Wilcoxon: false positives": paired.compute_wilcoxon_p(ranks).value < ALPHA,
            "Shared patients, McNemar: false positives": paired.compute_mcnemar_p(
                medians[0] > 0.75, medians[1] > 0.75, patients
            ).value
            < ALPHA,
        }


def simulate_decisions(design: Design) -> Iterator[Outcomes]:
    for decisions in design.draw_confidences(2) > 0.75:
        gains = np.diff(decisions.astype(float), axis=0) * (2 * design.truth - 1)
        net_gain = estimate_reader_mean(accuracy.compute_mean(gains[:, :, None]))
        yield {
            "Net change of decisions: false positives": rejects(net_gain),
            "PPV: false positives": rejects(compare_means(np.where(decisions, design.truth, np.nan))),
        }


def simulate_candidates(design: Design) -> Iterator[Outcomes]:
    """Holm's method makes a false claim exactly if the smallest of the 3 p-values is below a third of alpha."""
    for scores in design.draw_confidences(4):
        aucs, readers = accuracy.compute_auc(scores[:, :, None], design.truth[None]), list(range(design.reader_count))
        models = [
            ObuchowskiRocketteModel(aucs.select_readers(readers, [0, arm]), truncates_reader_variance=True)
            for arm in (1, 2, 3)
        ]
        yield {
            "Three candidates: any false positive": any(
                rejects(model.estimate_difference(0, 1), ALPHA / 3) for model in models
            )
        }


def simulate_ranks_and_times(design: Design) -> Iterator[Outcomes]:
    """Two equal arms are ranked with a worse one. Times are log-normal."""
    likings = design.draw_effects(3, ac=0.3, ar=0.1, arc=0.6) + np.array([0, 0, 2])[:, None, None]
    times = np.exp(3.5 + design.draw_effects(2, r=0.1, c=0.1, ar=0.01, ac=0.02, arc=0.2))
    for ranks, seconds in zip(likings.argsort(axis=1).argsort(axis=1) + 1.0, times, strict=True):
        yield {
            "Mean rank: false positives": rejects(compare_means(ranks[:2])),
            "Reading time: false positives": rejects(compare_means(seconds)),
        }


def simulate_agreement(design: Design) -> Iterator[Outcomes]:
    """Decisions are the signs of unit normals, so two with correlation ρ agree with probability 1/2 + asin(ρ)/π."""
    true_index, true_kappa = (np.arcsin(0.6) - np.arcsin(0.5)) / np.pi, 2 * np.arcsin(0.7) / np.pi
    for decisions in (design.draw_effects(2, c=0.5, ac=0.1, rc=0.2, arc=0.2) > 0).astype(float):
        within, between = arm_agreement.compute_disagreements(*decisions, is_continuous=False)
        index = arm_agreement.bootstrap_mean(
            between - within, design.patients, draw_count=1000, rng=design.rng, alpha=ALPHA
        )
        kappa = estimate_reader_mean(arm_agreement.compute_arm_kappas(decisions[0], decisions[1], design.patients))
        yield {
            "Interchangeability: coverage": contains(index, true_index),
            "Kappa between arms: coverage": contains(kappa.compute_logit_interval(ALPHA, (-1, 1)), true_kappa),
        }


def simulate_limits(design: Design) -> Iterator[Outcomes]:
    for [differences] in design.draw_effects(1, c=0.3, r=0.2, rc=0.5):
        bias = estimate_reader_mean(arm_agreement.compute_biases(differences, design.patients)).compute_interval()
        sd = arm_agreement.estimate_difference_sd(differences, design.patients, ALPHA)
        limit = arm_agreement.estimate_agreement_limit(bias, sd, 1)
        yield {
            "Bias: coverage": contains(bias, 0),
            "Limit of agreement: coverage": contains(limit, special.ndtri(0.975)),
        }


def simulate_incomplete_iccs(design: Design) -> Iterator[Outcomes]:
    """The split plot has two groups, each of `reader_count` readers and half of the cases."""
    half = design.case_count // 2
    for groups in design.draw_effects(2, ac=0.6, ar=0.1, arc=0.3):
        split_plot = np.full((2 * design.reader_count, design.case_count), np.nan)
        split_plot[: design.reader_count, :half] = groups[0, :, :half]
        split_plot[design.reader_count :, half:] = groups[1, :, half:]
        incomplete = np.where(design.rng.random(groups[0].shape) < 0.3, np.nan, groups[0])
        incomplete = incomplete[:, (~np.isnan(incomplete)).sum(axis=0) > 1]
        yield {
            "ICC, split plot: coverage": contains(reliability.compute_iccs(split_plot)["icc2_1"], 0.6),
            "ICC, 30% of reads missing: coverage": contains(reliability.compute_iccs(incomplete)["icc2_1"], 0.6),
        }


def simulate_marks(design: Design) -> Iterator[Outcomes]:
    """Half of the cases have two lesions, with weights 0.7 and 0.3. A confidence below 0 leaves no mark."""
    lesion_cases = np.tile(np.flatnonzero(design.truth), 2)
    for confidences, deviations in zip(design.draw_confidences(2), design.draw_effects(2, c=0.3, arc=0.3), strict=True):
        lesion_confidences = np.concatenate([confidences[..., 1::2], (confidences + deviations)[..., 1::2]], axis=-1)
        marks = localization.Marks(
            highest_false_ratings=np.where(confidences > 0, confidences, localization.UNMARKED),
            lesion_ratings=np.where(lesion_confidences > 0, lesion_confidences, localization.UNMARKED),
            lesion_cases=lesion_cases,
            lesion_weights=np.repeat([0.7, 0.3], len(lesion_cases) // 2),
            false_mark_reads=np.empty(0, np.intp),
            false_mark_ratings=np.empty(0),
            seconds=np.empty(0),
        )
        merits = {
            "wAFROC": localization.compute_afroc(marks, design.patients, weighted=True),
            "Lesion sensitivity": localization.compute_lesion_sensitivity(marks, design.patients),
        }
        yield {
            f"{name}: false positives": rejects(ObuchowskiRocketteModel(merit).estimate_difference(0, 1))
            for name, merit in merits.items()
        }


def simulate_visual_grading(design: Design) -> Iterator[Outcomes]:
    for grades in zip(design.draw_grades(ar=0.25), design.draw_grades(ar=0.25, ac=0.25), strict=True):
        outcomes = {}
        for name, scores in zip(("Visual grading area", "The same, with arm × case effects"), grades, strict=True):
            areas = visual_grading.compute_grading_areas(scores, design.patients)
            model = VISUAL_GRADING.build_model(areas, random_readers=True, random_cases=True)
            outcomes[f"{name}: false positives"] = rejects(model.estimate_difference(0, 1))
        yield outcomes


def simulate_ordinal_model(design: Design) -> Iterator[Outcomes]:
    for scores in design.draw_grades(ar=0.25):
        effect = ordinal.fit_ordinal_model(scores, design.patients).estimate_log_odds_ratio(0, 1)
        yield {"Ordinal model: false positives": rejects(effect)}


SCENARIOS: list[Callable[[Design], Iterator[Outcomes]]] = [
    *(simulate_candidates, simulate_agreement, simulate_limits, simulate_incomplete_iccs),
    *(simulate_ranks_and_times, simulate_decisions, simulate_shared_patients),
    *(simulate_marks, simulate_visual_grading, simulate_ordinal_model),
]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=1000)
    scenarios = {scenario.__name__: scenario for scenario in SCENARIOS}
    parser.add_argument("--only", nargs="+", choices=list(scenarios), default=list(scenarios))
    options = parser.parse_args()
    trial_count, sizes = options.trials, list(itertools.product((3, 6), (40, 100)))
    print(f"| Readers × cases | {' | '.join(f'{readers} × {cases}' for readers, cases in sizes)} |")
    print("|---" * (len(sizes) + 1) + "|")
    for scenario in map(scenarios.__getitem__, options.only):
        trials_by_size = [list(scenario(Design(np.random.default_rng(size), trial_count, *size))) for size in sizes]
        for name in trials_by_size[0][0]:
            rates = [np.mean([outcomes[name] for outcomes in trials]) for trials in trials_by_size]
            print(f"| {name} | {' | '.join(f'{rate:.1%}' for rate in rates)} |", flush=True)


if __name__ == "__main__":
    main()
