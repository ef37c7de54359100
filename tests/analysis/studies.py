"""Ratings factories for the statistics tests."""

import io
import json
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd

from analysis.stats import Plan, analyze, read_cases, read_ratings

PAPER_LIKE = Path(__file__).parent / "paper_like"


def get_paper_ratings():
    return _load_paper_ratings().copy()


@cache
def _load_paper_ratings():
    return read_ratings(PAPER_LIKE / "ratings.csv").astype(dict.fromkeys(["reader", "case", "arm", "item"], str))


@cache
def analyze_paper_study(**plan):
    return analyze(get_paper_ratings(), Plan(**plan))


@cache
def load_paper_json(name):
    return json.loads((PAPER_LIKE / f"{name}.json").read_text())


def analyze_csv_text(ratings, cases=None, **plan):
    return analyze(
        read_ratings(io.BytesIO(ratings.encode()), name="r.csv"),
        Plan(**plan),
        cases=cases and read_cases(io.BytesIO(cases.encode()), name="c.csv"),
    )


def build_long_ratings(scores, truth=None, item="score"):
    """Return a long-format table of `scores` (arm, reader, case), with arms a, b, …, readers R1, … and cases 0, …."""
    arm, reader, case = np.nonzero(~np.isnan(scores))
    frame = pd.DataFrame(
        {
            "reader": [f"R{index + 1}" for index in reader],
            "case": case,
            "arm": np.array(list("abcd"))[arm],
            "item": item,
            "score": scores[arm, reader, case],
        }
    )
    return frame if truth is None else frame.assign(truth=np.asarray(truth)[case])


def generate_scores(seed=0, *, arm_count=2, reader_count=4, case_count=30, missing_fraction=0.0):
    """Return five-point scores with shape (arm, reader, case), and each case's binary truth."""
    rng = np.random.default_rng(seed)
    truth = np.arange(case_count) % 2
    latent_scores = 2.3 + 1.2 * truth + rng.normal(0, 0.7, case_count) + rng.normal(0, 0.5, (arm_count, 1, case_count))
    scores = np.clip((latent_scores + rng.normal(0, 0.7, (arm_count, reader_count, case_count))).round(), 1, 5)
    return np.where(rng.random(scores.shape) < missing_fraction, np.nan, scores), truth
