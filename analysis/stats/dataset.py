"""Ratings combined with a resolved plan: medians, truth, subgroups and comparisons."""

import zlib
from collections.abc import Sequence
from functools import cached_property
from itertools import combinations, compress

import numpy as np

from analysis.stats.clusters import Indices, count_by_patient, renumber_patients
from analysis.stats.endpoints.agreement import AGREEMENT_LIMITS, AgreementEndpoint
from analysis.stats.endpoints.base import Endpoint, ItemRole
from analysis.stats.endpoints.registry import ENDPOINTS, FALSE_MARKS, READING_TIME, VISUAL_GRADING
from analysis.stats.estimate import Array, Mask, Scale
from analysis.stats.localization import Marks
from analysis.stats.plan import ALL_READS, Plan
from analysis.stats.plan_defaults import MAX_LIKERT_STEPS, get_default_thresholds
from analysis.stats.plan_resolution import get_item_range, get_item_scale, get_scales, resolve_plan
from analysis.stats.ratings import Ratings
from analysis.stats.reader_groups import build_reader_groups
from analysis.stats.validation import build_natural_sort_key

NO_TRUTH_NOTE = "There is no truth: the study has neither reads of a reference arm nor a truth table for this item."


def build_comparison_key(first_arm: str, second_arm: str) -> str:
    """Return the results key for `second_arm` minus `first_arm`."""
    return f"{second_arm}-{first_arm}"


class AnalysisDataset:
    def __init__(self, ratings: Ratings, plan: Plan) -> None:
        self.ratings = ratings
        requested_plan, plan = plan, resolve_plan(plan, ratings)
        self.plan = plan
        self.lower_is_better = plan.lower_is_better or ()
        self.quality_items, self.lesion_items = plan.quality_items or (), plan.lesion_items or ()
        self.rank_items, self.mark_items = plan.rank_items or (), plan.mark_items or ()
        self.scored_items = tuple(item for item in ratings.items if item not in self.rank_items)
        self.reference = plan.reference or ""
        non_reference_arms = [arm for arm in ratings.arms if arm != self.reference]
        self.test_arms = tuple(dict.fromkeys(filter(None, [plan.baseline, plan.candidate, *non_reference_arms])))
        self.arms = (*self.test_arms, *filter(None, [self.reference]))
        self.pairs = self._build_pairs(self.test_arms)
        is_candidate_implied = len(self.test_arms) == 2 and bool(requested_plan.baseline or plan.baseline == "motion")
        self.is_candidate_named = (
            bool(requested_plan.candidate) or plan.candidate == "corrected" or is_candidate_implied
        )
        self.reader_groups = build_reader_groups(ratings.reader_attributes, plan.experienced_from)
        self.has_shared_patients = ratings.case_attributes.patients is not None
        self.unit_name = "patient" if self.has_shared_patients else "case"
        self.patients = renumber_patients(ratings.case_attributes.patients, len(ratings.cases))
        self.lesion_sets: dict[str, tuple[str, ...]] = {item: (item,) for item in self.lesion_items}
        self.lesion_sets |= dict.fromkeys(plan.get_pooled_items(ItemRole.LESION), self.lesion_items)

    @property
    def primary_scale(self) -> Scale | None:
        """The range of the primary item's scores if it is a quality or rank item, otherwise None."""
        item = self.plan.primary_item or ""
        return get_item_range(self.plan, self.ratings, item) if item in self.quality_items + self.rank_items else None

    @property
    def endpoints(self) -> list[Endpoint]:
        """The endpoints to compare arms on. Reading time needs times, unless the plan names it.

        Visual grading is included only as the primary endpoint, since it always has a table of its own.
        """
        has_time = self.has_reading_times or self.plan.primary_endpoint is READING_TIME
        is_included: dict[Endpoint, bool] = {
            READING_TIME: has_time,
            VISUAL_GRADING: self.plan.primary_endpoint is VISUAL_GRADING,
        }
        return [endpoint for endpoint in ENDPOINTS.values() if is_included.get(endpoint, True)]

    def is_detailed(self, endpoint: Endpoint) -> bool:
        return not endpoint.is_secondary or endpoint is self.plan.primary_endpoint

    @cached_property
    def candidate_pairs(self) -> tuple[tuple[str, str], ...]:
        """(baseline, candidate) for each of several candidates, or () if there is no such family."""
        if not self.plan.primary_item or isinstance(self.plan.primary_endpoint, AgreementEndpoint):
            return ()
        arms = [arm for arm in self.get_compared_arms(self.plan.primary_item) if arm != self.reference]
        if len(arms) < 3 or self.plan.baseline not in arms:
            return ()
        return tuple((arms[0], arm) for arm in arms[1:])

    @property
    def is_family_primary(self) -> bool:
        """Whether the conclusion is on all of `candidate_pairs`: if the plan says so, or has no one candidate."""
        return bool(self.candidate_pairs) and (self.plan.comparison == "each_with_baseline" or not self.plan.candidate)

    def get_compared_arms(self, item: str) -> tuple[str, ...]:
        """Return the test arms or, for a rank item, the ranked arms, which may include the reference."""
        if item not in self.rank_items:
            return self.test_arms
        is_ranked = (~np.isnan(self.get_scores([item], self.arms))).max(axis=(1, 2, 3))
        return tuple(compress(self.arms, is_ranked)) or self.test_arms

    def get_compared_pairs(self, item: str) -> tuple[tuple[str, str], ...]:
        return self._build_pairs(self.get_compared_arms(item))

    def _build_pairs(self, arms: Sequence[str]) -> tuple[tuple[str, str], ...]:
        """Differences are second minus first, and one-sided tests favor the second, so the candidate is second."""
        return tuple(
            (second_arm, first_arm) if first_arm == self.plan.candidate else (first_arm, second_arm)
            for first_arm, second_arm in combinations(arms, 2)
        )

    def get_limits(self, endpoint: Endpoint, item: str) -> Scale:
        """Return the range of one arm's value, to which its interval is clipped."""
        has_item_scale = endpoint.item_role is not ItemRole.LESION and endpoint is not VISUAL_GRADING
        return (has_item_scale and self.scales.get(item)) or endpoint.limits

    def get_difference_limits(self, endpoint: Endpoint, item: str) -> Scale:
        low, high = self.get_limits(endpoint, item)
        return low - high, high - low

    @cached_property
    def scales(self) -> dict[str, Scale | None]:
        return {item: get_item_scale(self.plan, self.ratings, item) for item in self.ratings.items}

    @cached_property
    def own_thresholds(self) -> dict[str, dict[str, float]]:
        """The default thresholds of each lesion item whose scale is not the one that the plan's thresholds are on."""
        if self.plan.present is None or self.plan.absent is None:
            return {}
        return {
            item: get_default_thresholds(None, scale)
            for item, scale in (self.plan.item_scales or {}).items()
            if item in self.lesion_items and scale != get_scales(self.plan, self.ratings)[1]
        }

    def is_continuous(self, item: str) -> bool:
        """Return whether `item` is a measurement, or its scores are not a few whole numbers."""
        scores = self.ratings.scores[self.ratings.items.index(item)]
        scores = scores[~np.isnan(scores)]
        is_measurement = item in self.plan.get_items(ItemRole.MEASUREMENT)
        return is_measurement or bool(len(scores) and ((scores % 1).any() or np.ptp(scores) > MAX_LIKERT_STEPS))

    @cached_property
    def continuous_items(self) -> tuple[str, ...]:
        """The items that have limits of agreement."""
        primary_item = self.plan.primary_item if self.plan.primary_endpoint is AGREEMENT_LIMITS else None
        return tuple(
            item
            for item in self.scored_items
            if item == primary_item or (item not in self.lesion_items and self.is_continuous(item))
        )

    def has_decisions(self, item: str) -> bool:
        return item in self.lesion_items and self.plan.cut is not None

    def convert_to_decisions(self, scores: Array) -> Array:
        """Return 1 where lesion `scores` reach `plan.cut`, 0 where they do not, and NaN where they are missing."""
        return np.where(np.isnan(scores), np.nan, scores >= (self.plan.cut or 0))

    @cached_property
    def _seconds(self) -> Array:
        """Reading times with shape (arm, reader, case). A ranking's time belongs to no single arm, and is ignored."""
        seconds = np.full(self.ratings.scores.shape[1:], np.nan)
        if self.ratings.seconds is not None and self.scored_items:
            seconds = np.fmax.reduce(self.ratings.seconds[self._get_item_indices(self.scored_items)])
        for marks in self.ratings.marks.values():
            seconds = np.fmax(seconds, marks.seconds)
        return np.where(seconds > 0, seconds, np.nan)

    @cached_property
    def has_reading_times(self) -> bool:
        return not np.isnan(self._seconds).all()

    def get_endpoint_scores(self, item: str, arms: Sequence[str]) -> Array:
        """Return scores with shape (arm, reader, unit, case). `item` can also be `ALL_LESIONS` or `ALL_READS`."""
        if item == ALL_READS:
            return self._seconds[self._get_arm_indices(arms), :, None]
        if item in self.ratings.marks:
            return self.ratings.marks[item].highest_ratings[self._get_arm_indices(arms), :, None]
        if item in self.mark_items:
            return np.full((len(arms), len(self.ratings.readers), 1, len(self.ratings.cases)), np.nan)
        return self.get_scores(self.lesion_sets.get(item, [item]), arms)

    def get_marks(
        self, item: str, arms: Sequence[str], reader_mask: Mask | None = None, case_mask: Mask | None = None
    ) -> Marks:
        return self.ratings.marks[item].select_reads(self._get_arm_indices(arms), reader_mask, case_mask)

    @property
    def margin_error(self) -> str:
        return self.plan.primary_endpoint.find_margin_error(self.plan.margin, self.primary_scale)

    @property
    def has_numbered_arms(self) -> bool:
        """Whether all test arms have ordinal names, such as 1 and 2 or A and B."""
        return all(len(arm) == 1 or arm.isdecimal() for arm in self.test_arms)

    def is_directed(self, pair: tuple[str, ...]) -> bool:
        """Return whether the plan identifies the arm under test in `pair`, as a one-sided test requires."""
        return pair[0] == self.plan.baseline or pair[1] == self.plan.candidate

    def get_sign(self, item: str, endpoint: Endpoint | None = None) -> int:
        """Return −1 if a lower value of `endpoint` (by default the primary one) is better for `item`, otherwise 1."""
        if item in self.mark_items:
            return -1 if (endpoint or self.plan.primary_endpoint) is FALSE_MARKS else 1
        is_reversed_quality = item in self.lower_is_better and item in self.quality_items
        return -1 if is_reversed_quality or item in (*self.rank_items, ALL_READS) else 1

    def orient_scores(self, item: str, scores: Array) -> Array:
        """Return `scores` with the scale reversed if lower is better for `item`. The function is its own inverse."""
        return sum(get_item_range(self.plan, self.ratings, item)) - scores if item in self.lower_is_better else scores

    @cached_property
    def preference_pairs(self) -> dict[str, tuple[str, ...]]:
        """Each side-by-side item's two arms, the baseline first."""
        order = sorted(self.arms, key=lambda arm: arm == self.plan.candidate)
        return {
            item: tuple(sorted(preferences.arms, key=order.index))
            for item, preferences in self.ratings.preferences.items()
        }

    def get_comparator(self, arm: str) -> str:
        """Return the primary comparator of `arm`, or the only test arm if there is just one."""
        return self.test_arms[-1 if len(self.test_arms) == 1 else int(arm == self.test_arms[0])]

    def get_scores(self, items: Sequence[str], arms: Sequence[str], *, own_scale: bool = False) -> Array:
        """Return scores with shape (arm, reader, item, case). Lesion scores are oriented so that higher is present.

        Unless `own_scale` is true, they are also on the scale of the plan's thresholds.
        """
        scores = self._scores[np.ix_(self._get_item_indices(items), self._get_arm_indices(arms))]
        return (scores if own_scale else self._align_scales(items, scores)).transpose(1, 2, 0, 3)

    def get_medians(self, items: Sequence[str], arm: str, *, own_scale: bool = False) -> Array:
        """Return the median over each case's available reads in `arm`, with shape (item, case)."""
        medians = self._medians[self._get_item_indices(items), self.ratings.arms.index(arm)]
        return medians if own_scale else self._align_scales(items, medians)

    def _align_scales(self, items: Sequence[str], scores: Array) -> Array:
        """Map `scores` (item, ...) in place, so that each item's `own_thresholds` become the plan's.

        The map is strictly increasing and piecewise linear, so it does not change an item's AUC.
        """
        for index, item in enumerate(items):
            if thresholds := self.own_thresholds.get(item):
                absent, present = self.plan.absent or 0, self.plan.present or 0
                span = np.ptp(get_item_range(self.plan, self.ratings, item))
                slope = (present - absent) / (thresholds["present"] - thresholds["absent"])
                scores[index] = np.interp(
                    scores[index],
                    [
                        thresholds["absent"] - span,
                        thresholds["absent"],
                        thresholds["present"],
                        thresholds["present"] + span,
                    ],
                    [absent - slope * span, absent, present, present + slope * span],
                )
        return scores

    def get_unit_scores(self, items: Sequence[str], arm: str) -> Array:
        """Return scores with shape (unit, case): medians if `plan.unit` is "case", otherwise each reader's items."""
        if self.plan.unit == "case":
            return self.get_medians(items, arm)
        return self.get_scores(items, [arm]).reshape(-1, len(self.ratings.cases))

    def tile_patients(self, observation_count: int) -> Indices:
        """Return the patient indices of a flattened (unit, case) array. Different units count as independent."""
        case_count = len(self.patients)
        return (self.patients + case_count * np.arange(observation_count // case_count)[:, None]).ravel()

    def count_patients(self, mask: Mask) -> int | None:
        """Return the number of patients in `mask` (..., case), which may be flattened, or None if none is shared."""
        if not self.has_shared_patients:
            return None
        return int(count_by_patient(mask.reshape(-1, len(self.patients)).any(axis=0), self.patients))

    def has_external_truth(self, item: str) -> bool:
        return self.plan.truth == "table" and item in self.ratings.case_attributes.truth

    def get_truth(self, items: Sequence[str]) -> Array:
        """Return 1, 0 or NaN (unknown), with shape (item, case)."""
        truth = np.full((len(items), len(self.ratings.cases)), np.nan)
        for row, item in enumerate(items):
            if self.has_external_truth(item):
                truth[row] = self.ratings.case_attributes.truth[item]
            elif self.reference:
                median = self.get_medians([item], self.reference)[0]
                truth[row] = np.where(np.isnan(median), np.nan, median >= self.plan.present)
        return truth

    @cached_property
    def subgroups(self) -> dict[str, Mask]:
        """The plan's subgroups, named `column=value`."""
        groups = self.ratings.case_attributes.groups
        return {
            f"{column}={level}": groups[column] == level
            for column in self.plan.subgroups or ()
            for level in sorted(set(groups[column]) - {""}, key=build_natural_sort_key)
        }

    @cached_property
    def severity_groups(self) -> dict[str, Mask]:
        if not self.plan.severity_item or self.plan.severe is None or not self.test_arms:
            return {}
        median = self.orient_scores(
            self.plan.severity_item, self.get_medians([self.plan.severity_item], self.test_arms[0])[0]
        )
        return {"severe": median <= self.plan.severe, "non_severe": median > self.plan.severe}

    def get_overall_group(self) -> dict[str, Mask]:
        return {"all": np.ones(len(self.ratings.cases), dtype=bool)}

    def create_rng(self, item: str) -> np.random.Generator:
        """Return a generator seeded per `item`, so that adding an item does not change other items' intervals."""
        return np.random.default_rng([self.plan.seed, zlib.crc32(item.encode())])

    def _get_item_indices(self, items: Sequence[str]) -> list[int]:
        return [self.ratings.items.index(item) for item in items]

    def _get_arm_indices(self, arms: Sequence[str]) -> list[int]:
        return [self.ratings.arms.index(arm) for arm in arms]

    @cached_property
    def _scores(self) -> Array:
        reversed_lesions = [item for item in self.lesion_items if item in self.lower_is_better]
        scores = self.ratings.scores.copy() if reversed_lesions else self.ratings.scores
        for item, index in zip(reversed_lesions, self._get_item_indices(reversed_lesions), strict=True):
            scores[index] = self.orient_scores(item, scores[index])
        return scores

    @cached_property
    def _medians(self) -> Array:
        sorted_scores = np.sort(self._scores, axis=2)  # NaN sorts last.
        read_counts = (~np.isnan(sorted_scores)).sum(axis=2, keepdims=True)
        low, high = (
            np.take_along_axis(sorted_scores, middle, axis=2) for middle in ((read_counts - 1) // 2, read_counts // 2)
        )
        return (low + high)[:, :, 0] / 2
