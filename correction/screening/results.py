"""The result of screening one model as JSON values, and the files that are made from such results."""

import json
from collections.abc import Sequence
from typing import Any, TypedDict

from correction.engine.evaluation.verdicts import Assessment, Figure, assess_figures
from readerstudy.common.tables import encode_csv

FIGURE_COLUMNS = ["figure", "value", "n", "model_sha256", "ci_low", "ci_high", "model"]


class GalleryRecord(TypedDict):
    """images: base64 PNGs of the model's input, its output and the truth."""

    caption: str
    images: list[str]


class ScreeningRecord(TypedDict):
    """pair_count: the degraded scans that the user supplied. The other keys are those of `ScreeningResult`."""

    name: str
    sha256: str
    modality: str
    settings: dict[str, Any]
    case_count: int
    pair_count: int
    verdict: str | None
    figures: dict[str, dict[str, Any]]
    spectra: dict[str, list[tuple[float, float]]]
    has_gallery: bool
    losses: list[GalleryRecord]
    inventions: list[GalleryRecord]


def load_figures(record: ScreeningRecord) -> dict[str, Figure]:
    return {name: Figure(**values) for name, values in record["figures"].items()}


def describe_verdict(assessment: Assessment) -> str:
    if not assessment.verdict:
        return "No verdict: the scans have no room for planted findings."
    reasons = "; ".join(criterion.description for criterion in assessment.reasons)
    return f"{assessment.verdict.label}: it {reasons or 'meets no criterion of harm or of benefit'}."


def describe_record(record: ScreeningRecord) -> str:
    """Return the verdict with its reasons, and a caution if more cases could change it."""
    assessment = assess_figures(load_figures(record))
    sentences = [describe_verdict(assessment)]
    if record["case_count"] == 1:
        sentences.append("This is provisional: one scan gives no intervals.")
    elif assessment.verdict and not assessment.is_certain:
        sentences.append("This is provisional: an interval crosses its limit, so more scans could change the verdict.")
    return " ".join(sentences)


def encode_figures(records: Sequence[ScreeningRecord]) -> bytes:
    rows = [
        (name, figure.value, figure.sample_count, record["sha256"], figure.ci_low, figure.ci_high, record["name"])
        for record in records
        for name, figure in load_figures(record).items()
    ]
    return encode_csv(FIGURE_COLUMNS, rows)


def encode_verdicts(records: Sequence[ScreeningRecord]) -> bytes:
    return (json.dumps({record["name"]: record["verdict"] for record in records}, indent=1) + "\n").encode()
