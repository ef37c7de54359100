"""Mean squares of readers and targets by Henderson's method III, which allows incomplete and split-plot designs."""

from dataclasses import dataclass

import numpy as np

from analysis.stats.clusters import Indices, compute_design_effect
from analysis.stats.estimate import Array, zero_if_negligible


@dataclass(frozen=True)
class MeanSquare:
    """A factor's mean square. Its expectation is the error variance plus `multiplier` times the factor's variance."""

    value: float
    df: float
    multiplier: float = 0.0


@dataclass(frozen=True)
class TwoWayAnova:
    """`targets` and `readers` are adjusted for each other. `one_way_targets` and `within_targets` ignore readers."""

    targets: MeanSquare
    readers: MeanSquare
    error: MeanSquare
    one_way_targets: MeanSquare
    within_targets: MeanSquare


def fit_two_way_anova(scores: Array, patients: Indices | None = None) -> TwoWayAnova | None:
    """Fit `scores` (reader, target), NaN if missing, with no empty column. Return None if a factor has under 1 df.

    If targets share `patients`, the counts and sums of squares are divided by the design effect.
    """
    scores = scores[~np.isnan(scores).all(axis=1)]
    if min(scores.shape) < 2:
        return None
    is_read, scale = ~np.isnan(scores), float(np.nanvar(scores))
    reads_per_target, reads_per_reader = is_read.sum(axis=0), is_read.sum(axis=1)
    centred_scores = np.where(is_read, scores - np.nanmean(scores), 0)
    target_means = centred_scores.sum(axis=0) / reads_per_target
    within_deviations = centred_scores - is_read * target_means
    # The normal equations of the reader effects, with the target effects absorbed. Each disconnected group of readers
    # and targets lowers their rank by 1.
    information = np.diag(reads_per_reader) - (is_read / reads_per_target) @ is_read.T
    reader_effects, _, reader_df, _ = np.linalg.lstsq(information, within_deviations.sum(axis=1), rcond=1e-9)
    mean_reader_effects = reader_effects @ is_read / reads_per_target
    residuals = within_deviations - is_read * (reader_effects[:, None] - mean_reader_effects)

    target_squares = reads_per_target * (target_means - mean_reader_effects) ** 2
    error_squares = (residuals**2).sum(axis=0)
    influence = sum(
        sign * squares / total
        for sign, squares in ((1, target_squares), (-1, error_squares))
        if (total := zero_if_negligible(squares.mean(), scale))
    )
    design_effect = compute_design_effect(influence + np.zeros(scores.shape[1]), patients)
    reader_count, target_count, read_count = len(scores), scores.shape[1] / design_effect, is_read.sum() / design_effect
    target_df = target_count - (reader_count - reader_df)
    error_df = read_count - target_count - reader_df
    if min(reader_df, target_df, error_df) < 1 - 1e-9:
        return None

    def build_mean_square(sum_of_squares: float, df: float, multiplier_sum: float = 0.0) -> MeanSquare:
        return MeanSquare(zero_if_negligible(sum_of_squares / design_effect / df, scale), df, multiplier_sum / df)

    total_sum, within_sum, error_sum = (centred_scores**2).sum(), (within_deviations**2).sum(), error_squares.sum()
    unadjusted_reader_sum = (centred_scores.sum(axis=1) ** 2 / reads_per_reader).sum()
    return TwoWayAnova(
        targets=build_mean_square(total_sum - unadjusted_reader_sum - error_sum, target_df, read_count - reader_count),
        readers=build_mean_square(within_sum - error_sum, reader_df, read_count - target_count),
        error=build_mean_square(error_sum, error_df),
        one_way_targets=build_mean_square(
            total_sum - within_sum, target_count - 1, read_count - (reads_per_target**2).sum() / is_read.sum()
        ),
        within_targets=build_mean_square(within_sum, read_count - target_count),
    )
