"""Empirical operating characteristics, and their mean over readers."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from analysis.stats.estimate import Array

CURVE_GRID = np.linspace(0, 1, 201)


class Curve(NamedTuple):
    x: Array
    y: Array


def compute_exceedance(ratings: Array, thresholds: Array, weights: Array | None = None) -> Array:
    """Return the total weight of the `ratings` at or above each of `thresholds`. NaN ratings have none."""
    order = np.argsort(ratings)[: np.count_nonzero(~np.isnan(ratings))]
    totals = np.r_[0, np.cumsum(np.ones(len(order)) if weights is None else weights[order])]
    return totals[-1] - totals[ratings[order].searchsorted(thresholds)]


def compute_operating_points(x_ratings: Array, y_ratings: Array, y_weights: Array | None = None) -> Curve:
    """Return the fractions of `x_ratings` and `y_ratings` that reach each rating, from (0, 0) to (1, 1)."""
    ratings = np.r_[x_ratings, y_ratings, math.inf]
    thresholds = np.unique(ratings[~np.isnan(ratings)])[::-1]
    x, y = compute_exceedance(x_ratings, thresholds), compute_exceedance(y_ratings, thresholds, y_weights)
    return Curve(x / x[-1], y / y[-1])


def average_curves(curves: Sequence[Curve]) -> Curve:
    """Return the mean y at each x of `CURVE_GRID`, so that the area is the mean of the areas."""
    heights = [np.interp(CURVE_GRID + 1e-9, curve.x, curve.y) for curve in curves]
    return Curve(np.r_[0, CURVE_GRID], np.r_[0, np.mean(heights, axis=0)])
