"""The pages that show each hit, miss and false mark on the image."""

from collections import Counter, defaultdict
from typing import Any
from uuid import UUID

from django.http import Http404, HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, render

from imaging.rendering import render_slice_png
from readerstudy.accounts import access
from readerstudy.common.errors import InputError
from readerstudy.core import storage
from readerstudy.core.signals import answers_accessed
from readerstudy.models import Series, Study
from readerstudy.reading.windows import get_series_windows
from readerstudy.records.hits.figures import ArmFigures
from readerstudy.records.scored_marks import MarkScorer, ScoredRead
from readerstudy.truth.lesions import select_marks_items

MAX_IMAGE_SIDE_PIXELS = 768


def _load_scored_reads(request: HttpRequest, scorer: MarkScorer) -> list[ScoredRead]:
    """Return the scored reads, and record that results were seen. There are none until reading has ended."""
    if scorer.study.state != Study.State.FINISHED:
        return []
    user = access.get_authenticated_user(request)
    answers_accessed.send(Study, study=scorer.study, user=user, resource="hits and misses")
    return list(scorer.iterate_first_reads())


def list_cases(request: HttpRequest, study_id: UUID) -> HttpResponse:
    study = access.get_unblinded_study_or_404(request, study_id)
    arm_names = study.get_arm_names()
    counts: dict[str, dict[str, Counter[str]]] = defaultdict(lambda: {key: Counter() for key in arm_names})
    for entry in _load_scored_reads(request, MarkScorer(study)):
        outcomes = [score.outcome.value for score in entry.marks.values()] + ["miss"] * len(entry.missed_lesions)
        counts[entry.read.case][entry.read.arm_keys[0]].update(["read", *outcomes])
    rows = [(label, list(counts[label].values())) for label in sorted(counts)]
    return render(request, "records/hits.html", {"study": study, "arm_names": arm_names.values(), "rows": rows})


def show_case(request: HttpRequest, study_id: UUID, label: str) -> HttpResponse:
    study = access.get_unblinded_study_or_404(request, study_id)
    case, scorer = get_object_or_404(study.cases, label=label), MarkScorer(study, label)
    reads_by_key = defaultdict(list)
    for entry in _load_scored_reads(request, scorer):
        reads_by_key[entry.item_key, entry.read.arm_keys[0]].append(entry)
    sections = [
        (item, arm, ArmFigures(scorer.geometries[label], scored_reads).list_figures())
        for item in select_marks_items(study)
        for arm in study.arms.all()
        if (scored_reads := reads_by_key[item.key, arm.key])
    ]
    context = {
        "study": study,
        "case": case,
        "sections": sections,
        "previous_case": study.cases.analysed().filter(label__lt=label).last(),
        "next_case": study.cases.analysed().filter(label__gt=label).first(),
    }
    return render(request, "records/case_hits.html", context)


def show_slice(request: HttpRequest, study_id: UUID, series_id: UUID, position: int) -> HttpResponse:
    """Return the slice with the index `position` as readers saw it, in the default window."""
    study = access.get_unblinded_study_or_404(request, study_id)
    series = get_object_or_404(Series, id=series_id, case__study=study)
    display: Any = series.display
    if display is None:
        raise InputError("This series was not shown to readers.")
    if position >= display["shape"][0]:
        raise Http404
    content = render_slice_png(
        storage.load_volume(display).voxels[position],
        get_series_windows(series)[0],
        spacing=display["spacing"][1:],
        max_side_pixels=MAX_IMAGE_SIDE_PIXELS,
    )
    return HttpResponse(content, content_type="image/png")
