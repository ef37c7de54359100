"""Visual grading characteristics (Båth and Månsson, 2007): the ROC curve of one arm's scores against another's."""

from dataclasses import replace

import numpy as np

from analysis.stats import accuracy
from analysis.stats.accuracy import Accuracy
from analysis.stats.clusters import Indices
from analysis.stats.curves import Curve, average_curves, compute_operating_points
from analysis.stats.estimate import Array

NO_DIFFERENCE_AREA = 0.5


def compute_grading_areas(scores: Array, patients: Indices) -> Accuracy:
    """Return the area of each arm of `scores` (arm, reader, case) against the first, whose own area is 0.5.

    The jackknife omits a patient from both arms at once, so it allows for the pairing.
    """
    pairs = np.stack([np.broadcast_to(scores[0], scores.shape), scores], axis=2)
    truth = np.repeat([[0.0], [1.0]], scores.shape[-1], axis=1)
    areas = accuracy.compute_auc(pairs, truth, patients=patients)
    return replace(areas, reason=areas.reason and "A reader needs 2 cases in each arm.")


def compute_grading_curve(first_scores: Array, second_scores: Array) -> Curve:
    """Return the mean curve of the readers in the scores (reader, case), whose area is their mean area."""
    return average_curves([compute_operating_points(*pair) for pair in zip(first_scores, second_scores, strict=True)])
