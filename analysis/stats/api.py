"""Public entry points of the statistics package: data frames of ratings to data frames of results."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cached_property

import pandas as pd

from analysis.stats.clusters import count_by_patient
from analysis.stats.dataset import AnalysisDataset
from analysis.stats.endpoints.agreement import AGREEMENT_LIMITS, ARM_KAPPA
from analysis.stats.endpoints.base import ItemRole
from analysis.stats.endpoints.registry import require_sizable
from analysis.stats.mrmc import COMPONENTS
from analysis.stats.plan import Plan
from analysis.stats.power import Variances
from analysis.stats.ratings import validate_ratings
from analysis.stats.results import COLUMNS, Reclassification, Results
from analysis.stats.rows import (
    arm_agreement,
    candidates,
    decisions,
    description,
    inference,
    ordinal,
    paper,
    preference,
    ranks,
    readers,
)
from analysis.stats.rows.marks import add_mark_rows
from analysis.stats.unassigned_truth import check_unassigned_truth
from readerstudy.common.errors import InputError

STEPS = {
    "design": [description.add_design_rows],
    "patients": [description.add_patient_rows],
    "quality": [paper.add_quality_rows, paper.add_low_confidence_rows],
    "distribution": [description.add_distribution_rows],
    "agreement": [paper.add_agreement_rows],
    "auc": [paper.add_auc_rows],
    "nri": [paper.add_reclassification_rows],
    "icc": [readers.add_icc_rows],
    "kappa": [readers.add_kappa_rows],
    "repeat": [readers.add_repeatability_rows],
    "drift": [readers.add_drift_rows],
    "mrmc": [inference.add_mrmc_rows],
    "visual_grading": [ordinal.add_visual_grading_rows],
    "ordinal": [ordinal.add_ordinal_model_rows],
    "marks": [add_mark_rows],
    "candidates": [candidates.add_candidate_rows],
    "ranks": [ranks.add_rank_rows],
    "decisions": [decisions.add_decision_rows],
    "decision_changes": [decisions.add_decision_change_rows],
    "interchangeability": [arm_agreement.add_interchangeability_rows],
    "arm_kappa": [arm_agreement.add_arm_kappa_rows],
    "bland_altman": [arm_agreement.add_agreement_limit_rows],
    "preference": [preference.add_preference_rows],
}


@dataclass(frozen=True)
class Analysis:
    """arm_sources: for a study of the app, the cells of each derived arm by `rows.measures.SOURCE_COLUMNS`."""

    dataset: AnalysisDataset
    results: Results
    arm_sources: Sequence[dict[str, str]] = ()

    @property
    def plan(self) -> Plan:
        """The resolved plan, with all defaults filled in."""
        return self.dataset.plan

    @cached_property
    def table(self) -> pd.DataFrame:
        """All results, one value per row, as in results.csv."""
        return pd.DataFrame([row.get_cells() for row in self.results], columns=COLUMNS)

    @cached_property
    def reclassified(self) -> pd.DataFrame:
        return pd.DataFrame(self.results.reclassified, columns=Reclassification._fields)

    @cached_property
    def ratings_hash(self) -> str:
        return self.dataset.ratings.compute_fingerprint()


def analyze(
    ratings: pd.DataFrame | None = None,
    plan: Plan | None = None,
    *,
    cases: pd.DataFrame | None = None,
    marks: pd.DataFrame | None = None,
    lesions: pd.DataFrame | None = None,
    tables: Collection[str] = tuple(STEPS),
    check_margin: bool = True,
) -> Analysis:
    """Analyse long-form `ratings` (reader, case, arm, item, score), with one row per case in `cases` if given.

    `marks` (reader, case, arm, lesion, rating) and `lesions` (case, lesion, weight) go with or replace `ratings`.
    Both may have an `item` column.
    `tables` selects the keys of `STEPS` to compute. Invalid input raises InputError, a subclass of ValueError.
    `check_margin=False` accepts a margin wider than the scale, as a stored run may have one.
    """
    if unknown_tables := set(tables) - set(STEPS):
        raise InputError(f"There is no table named “{min(unknown_tables)}”. There are: {', '.join(STEPS)}.")
    plan = plan or Plan()
    dataset, results = AnalysisDataset(validate_ratings(ratings, plan, cases, marks, lesions), plan), Results()
    if plan.subgroups is None:
        check_unassigned_truth(dataset)
    if check_margin and dataset.margin_error:
        raise InputError(dataset.margin_error)
    if "mrmc" in tables:
        _check_candidate_named(plan, dataset)
    if (
        plan.comparison == "each_with_baseline"
        and len(dataset.test_arms) > 2
        and not (plan.baseline or dataset.plan.baseline == "motion")
    ):
        raise InputError(
            f"Name the arm to compare each with (--baseline). The arms are: {', '.join(dataset.test_arms)}."
        )
    for table, steps in STEPS.items():
        for step in steps if table in tables else ():
            step(dataset, results)
    return Analysis(dataset, results)


def _check_candidate_named(plan: Plan, dataset: AnalysisDataset) -> None:
    """Raise InputError if `plan` has a margin but the candidate arm is ambiguous.

    A non-inferiority test is directional, and alphabetical order would swap arms such as “new” and “old”.
    """
    if not plan.margin or plan.baseline or dataset.is_candidate_named or not dataset.pairs:
        return
    if len(dataset.pairs) == 1 and dataset.plan.primary_endpoint in (ARM_KAPPA, AGREEMENT_LIMITS):
        return  # These are symmetric in the two arms.
    if not (dataset.has_numbered_arms or dataset.plan.baseline == "motion"):
        raise InputError(
            f"With a margin, name the arm under test (--candidate). The arms are: {', '.join(dataset.test_arms)}."
        )


def pilot_variances(pilot: Analysis) -> Variances:
    """Return the variance components of the primary endpoint of `pilot`, for `Sizing`."""
    dataset = pilot.dataset
    endpoint, item = require_sizable(dataset.plan.primary_endpoint), dataset.plan.primary_item
    if not item or not dataset.pairs:
        raise InputError("A pilot study needs two arms to compare, and a quality item, a lesion item or marks.")
    arms = dataset.get_compared_arms(item)
    if not endpoint.pools_error:
        arms = next(iter(dataset.get_compared_pairs(item)), arms)
    model = inference.build_model(dataset, endpoint, item, arms=arms)
    components = model.estimate_components()
    if not components["var_error"].is_known:
        raise InputError(f"The pilot study gives no variances for {item}. {components['var_error'].note}")
    # Count cases of both classes, even for sensitivity and specificity: the sample size is a total over both.
    is_read = ~pd.isna(dataset.get_endpoint_scores(item, arms)[:, model.accuracy.reader_mask])
    if endpoint.item_role is ItemRole.LESION:
        is_read &= ~pd.isna(dataset.get_truth(dataset.lesion_sets[item]))
    read_mask = is_read.max(axis=2)
    if read_mask.sum() < 0.9 * read_mask.any(axis=(0, 1)).sum() * read_mask[..., 0].size:
        raise InputError("Sizing needs a pilot study in which the readers read (nearly) every case in every arm.")
    variances = {name: components[name].value for name in COMPONENTS if name != "var_reader"}
    return Variances(cases=int(count_by_patient(read_mask.any(axis=(0, 1)), dataset.patients)), **variances)
