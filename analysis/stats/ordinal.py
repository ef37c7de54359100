"""The cumulative-logit model with crossed random intercepts for reader and case, by the Laplace approximation.

logit P(score ≤ k) = threshold[k] − arm effect − sd_reader × u[reader] − sd_case × v[case], for standard normal u and v.
The likelihood is even and smooth in each SD, so an SD of 0 is an ordinary stationary point and needs no constraint.
"""

import math
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from scipy import special

from analysis.stats.clusters import Indices
from analysis.stats.estimate import Array, Mask, WaldEstimate
from analysis.stats.reliability import MAX_CATEGORIES

MAX_ITERATIONS = 60
MAX_STEP_HALVINGS = 30
MODE_TOLERANCE = 1e-9
PARAMETER_TOLERANCE = 1e-6
DIFFERENCE_STEP = 1e-4
MIN_CURVATURE = 1e-6
# On the logit scale. Beyond it, the scores are almost a function of the case, and the approximation fails.
MAX_SD = 20
NO_CONVERGENCE_NOTE = "The ordinal model has no finite estimate, as when the readers (almost) never disagree."


class ModelError(ValueError):
    """The model cannot be fitted. The message is the reason."""


@dataclass(frozen=True, kw_only=True)
class OrdinalFit:
    """`arm_effects` and `covariance` are relative to the first fitted arm. They are NaN for an arm that is left out."""

    arm_effects: Array
    covariance: Array
    sd_reader: float
    sd_case: float
    log_likelihood: float

    def estimate_log_odds_ratio(self, first: int, second: int) -> WaldEstimate:
        """Return the log odds ratio of a higher score in arm `second` than in arm `first`."""
        value = float(self.arm_effects[second] - self.arm_effects[first])
        if math.isnan(value):
            return WaldEstimate(reason="An arm has no reads, or only the highest or only the lowest score.")
        covariance = self.covariance
        variance = covariance[first, first] + covariance[second, second] - 2 * covariance[first, second]
        return WaldEstimate(value, math.sqrt(variance))


class _Precision:
    """The negative Hessian of the log posterior in (u, v), factored by eliminating its diagonal block of cases."""

    def __init__(self, weights: Array, sd_reader: float, sd_case: float) -> None:
        self.weights = weights
        self.case_diagonal = 1 + sd_case**2 * weights.sum(axis=0)
        cross_block = sd_reader * sd_case * weights
        self.elimination = cross_block / self.case_diagonal
        self.complement = np.diag(1 + sd_reader**2 * weights.sum(axis=1)) - self.elimination @ cross_block.T
        self.reader_inverse = np.linalg.inv(self.complement)

    def solve_system(self, reader_terms: Array, case_terms: Array) -> tuple[Array, Array]:
        reader_solution = self.reader_inverse @ (reader_terms - self.elimination @ case_terms)
        return reader_solution, case_terms / self.case_diagonal - reader_solution @ self.elimination

    def compute_log_determinant(self) -> float:
        return float(np.log(self.case_diagonal).sum() + np.linalg.slogdet(self.complement)[1])

    def compute_inverse_blocks(self) -> tuple[Array, Array, Array]:
        """Return the inverse's reader diagonal, its (reader, case) block and its case diagonal, broadcastable."""
        cross_block = -self.reader_inverse @ self.elimination
        case_diagonal = 1 / self.case_diagonal - (self.elimination * cross_block).sum(axis=0)
        return self.reader_inverse.diagonal()[:, None], cross_block, case_diagonal


class _Mode(NamedTuple):
    """The random effects (u, v) at their mode, and each read's P(score ≤ k) and P(score < k) there."""

    reader_effects: Array
    case_effects: Array
    upper: Array
    lower: Array
    penalized_loss: float
    precision: _Precision


class _Evaluation(NamedTuple):
    loss: float
    gradient: Array


@dataclass(kw_only=True)
class _Likelihood:
    """Arrays have one entry per read, and `cells` indexes `shape`, (reader, case).

    A parameter vector has the thresholds, the effects of the arms after the first, sd_reader and sd_case.
    """

    levels: Indices
    arms: Indices
    cells: Indices
    weights: Array
    shape: tuple[int, int]
    last_mode: _Mode | None = field(default=None, init=False)

    def __post_init__(self) -> None:
        self.level_counts = np.bincount(self.levels, self.weights)
        self.threshold_count = len(self.level_counts) - 1

    def build_initial_parameters(self) -> Array:
        thresholds = special.logit(self.level_counts.cumsum()[:-1] / self.level_counts.sum())
        return np.r_[thresholds, np.zeros(self.arms.max()), 0.5, 1.0]

    def _sum_by_cell(self, values: Array) -> Array:
        return np.bincount(self.cells, values, math.prod(self.shape)).astype(float).reshape(self.shape)

    def _find_mode(self, upper_bounds: Array, lower_bounds: Array, sd_reader: float, sd_case: float) -> _Mode:
        """Newton's method with step halving, from the last mode. The bounds are thresholds minus arm effects."""
        upper_odds, lower_odds = np.exp(-upper_bounds), np.exp(lower_bounds)

        def evaluate_effects(u: Array, v: Array) -> _Mode:
            odds = np.exp(sd_reader * u[:, None] + sd_case * v).ravel()[self.cells]
            upper, lower_complement = 1 / (1 + upper_odds * odds), 1 / (1 + lower_odds / odds)
            lower = 1 - lower_complement
            loss = (u @ u + v @ v) / 2 - self.weights @ np.log(upper * lower_complement)
            curvatures = self._sum_by_cell(self.weights * (upper * (1 - upper) + lower * lower_complement))
            return _Mode(u, v, upper, lower, float(loss), _Precision(curvatures, sd_reader, sd_case))

        mode = evaluate_effects(*(self.last_mode[:2] if self.last_mode else map(np.zeros, self.shape)))
        for _ in range(MAX_ITERATIONS):
            u, v = mode.reader_effects, mode.case_effects
            slopes = self._sum_by_cell(self.weights * (mode.upper + mode.lower - 1))
            u_step, v_step = mode.precision.solve_system(
                sd_reader * slopes.sum(axis=1) - u, sd_case * slopes.sum(axis=0) - v
            )
            if max(np.abs(u_step).max(), np.abs(v_step).max()) < MODE_TOLERANCE:
                self.last_mode = mode
                return mode
            trials = (evaluate_effects(u + u_step / 2**n, v + v_step / 2**n) for n in range(MAX_STEP_HALVINGS))
            if not (trial := next((t for t in trials if _is_no_worse(t.penalized_loss, mode.penalized_loss)), None)):
                break
            mode = trial
        raise ModelError(NO_CONVERGENCE_NOTE)

    def evaluate_parameters(self, parameters: Array) -> _Evaluation:
        """Return the negative log likelihood and its exact gradient, which allows for the movement of the mode."""
        thresholds, arm_effects = parameters[: self.threshold_count], np.r_[0, parameters[self.threshold_count : -2]]
        sd_reader, sd_case = parameters[-2:]
        if ((gaps := np.diff(thresholds)) <= 0).any():
            return _Evaluation(math.inf, parameters)
        bounds, shifts = np.r_[-math.inf, thresholds, math.inf], arm_effects[self.arms]
        mode = self._find_mode(bounds[self.levels + 1] - shifts, bounds[self.levels] - shifts, sd_reader, sd_case)
        upper, lower, precision = mode.upper, mode.lower, mode.precision
        # P(score = k) factors as upper × (1 − lower) × (1 − exp(−gap)).
        gap_loss = -self.level_counts[1:-1] @ np.log(-np.expm1(-gaps))
        loss = mode.penalized_loss + gap_loss + precision.compute_log_determinant() / 2

        reader_inverse, cross_inverse, case_inverse = precision.compute_inverse_blocks()
        reader_terms = sd_reader * reader_inverse + sd_case * cross_inverse
        case_terms = sd_reader * cross_inverse + sd_case * case_inverse
        leverages = (sd_reader * reader_terms + sd_case * case_terms).ravel()[self.cells]
        upper_density, lower_density = self.weights * upper * (1 - upper), self.weights * lower * (1 - lower)
        # The derivatives of half the log determinant by each read's bounds, and the adjoint of the mode.
        upper_slopes, lower_slopes = (
            leverages * upper_density * (0.5 - upper),
            leverages * lower_density * (0.5 - lower),
        )
        totals = -self._sum_by_cell(upper_slopes + lower_slopes)
        u_adjoint, v_adjoint = precision.solve_system(sd_reader * totals.sum(axis=1), sd_case * totals.sum(axis=0))
        adjoints = (sd_reader * u_adjoint[:, None] + sd_case * v_adjoint).ravel()[self.cells]
        upper_slopes += adjoints * upper_density + self.weights * (upper - 1)
        lower_slopes += adjoints * lower_density + self.weights * lower

        gap_slopes = self.level_counts[1:-1] / np.expm1(gaps)
        threshold_gradient = np.bincount(self.levels, upper_slopes)[:-1] + np.bincount(self.levels, lower_slopes)[1:]
        threshold_gradient += np.diff(np.r_[0, gap_slopes, 0])
        shift_slopes = -(upper_slopes + lower_slopes)
        cell_slopes, mode_slopes = (
            self._sum_by_cell(shift_slopes),
            self._sum_by_cell(self.weights * (upper + lower - 1)),
        )
        sd_gradient = [
            (cell_slopes * effects + mode_slopes * adjoint + precision.weights * terms).sum()
            for effects, adjoint, terms in (
                (mode.reader_effects[:, None], u_adjoint[:, None], reader_terms),
                (mode.case_effects, v_adjoint, case_terms),
            )
        ]
        return _Evaluation(
            float(loss), np.r_[threshold_gradient, np.bincount(self.arms, shift_slopes)[1:], sd_gradient]
        )

    def compute_hessian(self, parameters: Array, gradient: Array) -> Array:
        steps = DIFFERENCE_STEP * np.eye(len(parameters))
        rows = np.array([self.evaluate_parameters(parameters + step).gradient - gradient for step in steps])
        return (rows + rows.T) / (2 * DIFFERENCE_STEP)


def _is_no_worse(loss: float, previous_loss: float) -> bool:
    return loss <= previous_loss + 1e-11 * (1 + abs(previous_loss))


def _invert_curvature(hessian: Array) -> Array:
    """Return the inverse of `hessian` with its eigenvalues made positive, so that every step descends."""
    eigenvalues, eigenvectors = np.linalg.eigh(hessian)
    return eigenvectors / np.maximum(np.abs(eigenvalues), MIN_CURVATURE) @ eigenvectors.T


def _maximize_likelihood(likelihood: _Likelihood) -> tuple[Array, _Evaluation]:
    """BFGS from the true Hessian. SciPy's takes several times as many evaluations, starting from the identity."""
    parameters = likelihood.build_initial_parameters()
    current = likelihood.evaluate_parameters(parameters)
    inverse = _invert_curvature(likelihood.compute_hessian(parameters, current.gradient))
    for _ in range(MAX_ITERATIONS):
        step = -inverse @ current.gradient
        if (step_size := np.abs(step).max()) < PARAMETER_TOLERANCE:
            return parameters, current
        step /= max(step_size, 1)
        for _ in range(MAX_STEP_HALVINGS):
            if _is_no_worse((trial := likelihood.evaluate_parameters(parameters + step)).loss, current.loss):
                break
            step /= 2
        else:
            break
        change, parameters, current = trial.gradient - current.gradient, parameters + step, trial
        if np.abs(parameters[-2:]).max() > MAX_SD:
            break
        if (curvature := change @ step) > 0:
            projection = np.eye(len(step)) - np.outer(step, change) / curvature
            inverse = projection @ inverse @ projection.T + np.outer(step, step) / curvature
        else:
            inverse = _invert_curvature(likelihood.compute_hessian(parameters, current.gradient))
    raise ModelError(NO_CONVERGENCE_NOTE)


def _select_arms(scores: Array) -> Mask:
    """Return the arms to fit. One that has only an extreme score has an infinite effect, and says nothing of others."""
    lows, highs = np.fmin.reduce(scores, axis=(1, 2)), np.fmax.reduce(scores, axis=(1, 2))
    is_selected = ~np.isnan(lows)
    while (
        is_selected.any()
        and (
            is_extreme := is_selected & ((lows == highs[is_selected].max()) | (highs == lows[is_selected].min()))
        ).any()
    ):
        is_selected &= ~is_extreme
    if is_selected.sum() < 2:
        raise ModelError("The ordinal model needs two arms that each have reads, and not only an extreme score.")
    order = np.argsort((lows + highs)[is_selected])
    if (
        np.maximum.accumulate(highs[is_selected][order])[:-1]
        <= np.minimum.accumulate(lows[is_selected][order][::-1])[-2::-1]
    ).any():
        raise ModelError("The scores of some arms lie wholly above those of the others, so the odds ratio is infinite.")
    return is_selected


def fit_ordinal_model(scores: Array, patients: Indices) -> OrdinalFit:
    """Fit `scores` (arm, reader, case), NaN where unread. Raise ModelError if there is no estimate.

    A patient's cases share one intercept, and together have the weight of one case.
    """
    arm_indices = np.flatnonzero(_select_arms(scores))
    arms, readers, cases = np.nonzero(~np.isnan(scores[arm_indices]))
    values, levels = np.unique(scores[arm_indices[arms], readers, cases], return_inverse=True)
    if len(values) > MAX_CATEGORIES:
        raise ModelError(
            f"The ordinal model takes up to {MAX_CATEGORIES} different scores, and there are {len(values)}."
        )
    case_counts = np.bincount(patients[np.unique(cases)])
    if np.count_nonzero(case_counts) < 2:
        raise ModelError("The ordinal model needs 2 cases.")
    shape = scores.shape[1], len(case_counts)
    likelihood = _Likelihood(
        levels=levels,
        arms=arms,
        cells=np.ravel_multi_index((readers, patients[cases]), shape),
        weights=1 / case_counts[patients[cases]],
        shape=shape,
    )
    with np.errstate(over="ignore", divide="ignore", invalid="ignore"):  # A trial step may overflow, and is rejected.
        parameters, optimum = _maximize_likelihood(likelihood)
        inverse = _invert_curvature(likelihood.compute_hessian(parameters, optimum.gradient))
    effect_slice = slice(likelihood.threshold_count, -2)
    arm_effects, covariance = np.full(len(scores), np.nan), np.zeros((len(scores), len(scores)))
    arm_effects[arm_indices] = np.r_[0, parameters[effect_slice]]
    covariance[np.ix_(arm_indices[1:], arm_indices[1:])] = inverse[effect_slice, effect_slice]
    sd_reader, sd_case = (abs(sd) if abs(sd) > DIFFERENCE_STEP else 0.0 for sd in parameters[-2:].tolist())
    return OrdinalFit(
        arm_effects=arm_effects,
        covariance=covariance,
        sd_reader=sd_reader,
        sd_case=sd_case,
        log_likelihood=-optimum.loss,
    )
