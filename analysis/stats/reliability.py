"""Inter-reader agreement: intraclass correlations and kappas. Scores have shape (reader, target), NaN if missing."""

import math

import numpy as np
from scipy import special

from analysis.stats.clusters import Indices, compute_design_effect, renumber_patients
from analysis.stats.estimate import (
    DEFAULT_ALPHA,
    ROUNDING_TOLERANCE,
    Array,
    Estimate,
    WaldEstimate,
    estimate_mean,
    zero_if_negligible,
)
from analysis.stats.two_way_anova import MeanSquare, fit_two_way_anova

# Shrout and Fleiss's name, then McGraw and Wong's.
ICC_NAMES = {
    "icc1_1": ("ICC(1,1)", "ICC(1)"),
    "icc2_1": ("ICC(2,1)", "ICC(A,1)"),
    "icc3_1": ("ICC(3,1)", "ICC(C,1)"),
    "icc1_k": ("ICC(1,k)", "ICC(k)"),
    "icc2_k": ("ICC(2,k)", "ICC(A,k)"),
    "icc3_k": ("ICC(3,k)", "ICC(C,k)"),
}
MAX_CATEGORIES = 21
TOO_FEW_NOTE = "An ICC needs 2 readers who have both read 2 independent targets."
CONSTANT_SCORES_NOTE = "The scores do not vary."
NOT_CATEGORICAL_NOTE = f"Kappa needs categories, and the scores take more than {MAX_CATEGORIES} values."
ZERO_VARIANCE_NOTE = "Kappa has zero variance here, so there is no interval."


def compute_iccs(scores: Array, alpha: float = DEFAULT_ALPHA, patients: Indices | None = None) -> dict[str, Estimate]:
    """Return the six ICC forms. Each target of `scores` must have at least 2 reads, by any of the readers."""
    if (anova := fit_two_way_anova(scores, patients)) is None:
        return dict.fromkeys(ICC_NAMES, Estimate(note=TOO_FEW_NOTE))
    if np.nanmin(scores) == np.nanmax(scores):
        return dict.fromkeys(ICC_NAMES, Estimate(note=CONSTANT_SCORES_NOTE))
    scale = float(np.nanvar(scores))

    def estimate_icc(targets: MeanSquare, ms_residual: float, df: float, offset: float) -> Estimate:
        """Return (targets - ms_residual) / (targets + offset). The interval scales `targets` by F quantiles."""
        # In a sparse design `offset` can be negative, and a negative total variance would reverse the ratio's sign.
        if zero_if_negligible(targets.value + offset, scale) <= 0:
            return Estimate(note="The targets do not differ.")
        value = (targets.value - ms_residual) / (targets.value + offset)
        if not targets.value or not df or not (ms_residual or offset):
            return Estimate(value, note="A mean square is zero, so there is no interval.")
        limit_mean_squares = targets.value / special.fdtri(targets.df, df, [1 - alpha / 2, alpha / 2])
        low, high = (limit_mean_squares - ms_residual) / (limit_mean_squares + offset)
        if not low <= value <= high or limit_mean_squares.min() + offset <= 0:
            return Estimate(value, note="There are too few degrees of freedom for an interval.")
        return Estimate(value, float(low), float(high))

    targets, readers, error, within = anova.targets, anova.readers, anova.error, anova.within_targets
    # In a complete design, these are the numbers of readers and of targets.
    k, n = targets.multiplier, readers.multiplier
    absolute_offset = (k - 1) * error.value + k * (readers.value - error.value) / n
    # Satterthwaite's degrees of freedom for absolute agreement.
    rho = (targets.value - error.value) / (targets.value + absolute_offset) if targets.value + absolute_offset else 0
    a, b = k * rho * readers.value, (n * (1 + (k - 1) * rho) - k * rho) * error.value
    df_absolute = (a + b) ** 2 / (a**2 / readers.df + b**2 / error.df) if a or b else 0
    single_reader_iccs = [
        estimate_icc(
            anova.one_way_targets, within.value, within.df, (anova.one_way_targets.multiplier - 1) * within.value
        ),
        estimate_icc(targets, error.value, df_absolute, absolute_offset),
        estimate_icc(targets, error.value, error.df, (k - 1) * error.value),
    ]
    mean_read_count = float(1 / (1 / (~np.isnan(scores)).sum(axis=0)).mean())
    mean_iccs = [_apply_spearman_brown(form, mean_read_count) for form in single_reader_iccs]
    return dict(zip(ICC_NAMES, single_reader_iccs + mean_iccs, strict=True))


def _apply_spearman_brown(single_reader_icc: Estimate, k: float) -> Estimate:
    """Convert a single-reader ICC to the ICC of the mean of `k` readers."""
    if not single_reader_icc.is_known:
        return single_reader_icc
    value, low, high = (
        k * r / (1 + (k - 1) * r) if 1 + (k - 1) * r > ROUNDING_TOLERANCE else math.nan for r in single_reader_icc[:3]
    )
    if math.isnan(value):
        return Estimate(note="The targets differ too little for the reliability of a mean.")
    if single_reader_icc.has_interval and math.isnan(low):
        return Estimate(value, note="The interval has no lower limit.")
    return Estimate(value, low, high, single_reader_icc.note)


def encode_one_hot(scores: Array) -> tuple[Array, Array] | None:
    """Return the distinct scores and a one-hot array (reader, category, target), or None above `MAX_CATEGORIES`."""
    levels = np.unique(scores[~np.isnan(scores)])
    if len(levels) > MAX_CATEGORIES:
        return None
    return levels, (scores[:, None, :] == levels[:, None]).astype(float)


def compute_fleiss_kappa(one_hot: Array, patients: Indices | None = None) -> tuple[WaldEstimate, int]:
    """Return Fleiss's kappa, with Gwet's (2008) standard error, and the number of targets with at least 2 reads."""
    counts = one_hot.sum(axis=0)
    is_included = counts.sum(axis=0) >= 2
    counts, patients = counts[:, is_included], renumber_patients(patients, len(is_included))[is_included]
    read_counts, n = counts.sum(axis=0), counts.shape[1]
    if n < 2:
        return WaldEstimate(reason="Kappa needs 2 targets with 2 reads each."), n
    agreement = (counts * (counts - 1)).sum(axis=0) / (read_counts * (read_counts - 1))
    proportions = (counts / read_counts).mean(axis=1)
    chance_agreement = proportions @ proportions
    if not zero_if_negligible(1 - chance_agreement, 1):
        return WaldEstimate(reason=CONSTANT_SCORES_NOTE), n
    kappa = float((agreement.mean() - chance_agreement) / (1 - chance_agreement))
    influence = (agreement - 2 * (1 - kappa) * (proportions @ (counts / read_counts))) / (1 - chance_agreement)
    mean_influence = estimate_mean(influence, patients)
    has_variance = not mean_influence.reason and zero_if_negligible(mean_influence.se, 1)
    return mean_influence._replace(value=kappa, reason="" if has_variance else ZERO_VARIANCE_NOTE), n


def build_contingency_tables(one_hot: Array) -> Array:
    """Return the counts for each pair of readers, with shape (reader, reader, category, category)."""
    reader_count, level_count, target_count = one_hot.shape
    flat_one_hot = one_hot.reshape(reader_count * level_count, target_count)
    return (flat_one_hot @ flat_one_hot.T).reshape(reader_count, level_count, reader_count, level_count).swapaxes(1, 2)


def compute_weighted_kappas(tables: Array, levels: Array, power: int) -> list[WaldEstimate]:
    """Return Cohen's kappa for `tables` (pair, category, category), with Fleiss, Cohen and Everitt's (1969) error.

    The disagreement weight is the absolute score difference raised to `power`: 1 is linear, 2 is quadratic.
    """
    from statsmodels.stats.inter_rater import cohens_kappa

    weights = np.abs(levels[:, None] - levels) ** power
    with np.errstate(invalid="ignore", divide="ignore"):
        kappas = np.array(
            [cohens_kappa(table, weights, return_results=False) if table.any() else math.nan for table in tables]
        )
        influence = _compute_kappa_influence(tables, weights, kappas)
        standard_errors = np.sqrt((tables * influence**2).sum(axis=(1, 2))) / tables.sum(axis=(1, 2))
    estimates = []
    for table, kappa, se in zip(tables, kappas.tolist(), standard_errors.tolist(), strict=True):
        if table.sum() < 2:
            estimates.append(WaldEstimate(reason="Kappa needs 2 targets with both reads."))
        elif math.isnan(kappa):
            estimates.append(WaldEstimate(reason=CONSTANT_SCORES_NOTE))
        else:
            reason = "" if zero_if_negligible(se, 1) else ZERO_VARIANCE_NOTE
            estimates.append(WaldEstimate(zero_if_negligible(kappa, 1), se, reason=reason))
    return estimates


def apply_design_effect(kappa: WaldEstimate, scores: Array, power: int, patients: Indices) -> WaldEstimate:
    """Return Cohen's `kappa` of `scores` (2, target) with its standard error clustered by patient."""
    if kappa.reason:
        return kappa
    is_paired = ~np.isnan(scores).any(axis=0)
    levels, (rows, columns) = np.unique(scores[:, is_paired], return_inverse=True)
    table = np.zeros((len(levels), len(levels)))
    np.add.at(table, (rows, columns), 1)
    [influence] = _compute_kappa_influence(
        table[None], np.abs(levels[:, None] - levels) ** power, np.array([kappa.value])
    )
    return kappa._replace(se=kappa.se * math.sqrt(compute_design_effect(influence[rows, columns], patients[is_paired])))


def _compute_kappa_influence(tables: Array, weights: Array, kappas: Array) -> Array:
    """Return the influence on `kappas` of a target in each cell of `tables`, which gives their standard errors.

    statsmodels returns its error only with two frozen SciPy distributions per table, which cost far more than
    the kappa, and the number of tables grows with the square of the number of readers.
    """
    target_counts = tables.sum(axis=(1, 2))
    proportions = tables / target_counts[:, None, None]
    row_weights, column_weights = proportions.sum(axis=1) @ weights, proportions.sum(axis=2) @ weights
    chance_disagreement = (proportions.sum(axis=2) * row_weights).sum(axis=1)[:, None, None]
    marginal_weights = row_weights[:, :, None] + column_weights[:, None, :] - chance_disagreement
    return ((1 - kappas)[:, None, None] * marginal_weights - weights) / chance_disagreement
