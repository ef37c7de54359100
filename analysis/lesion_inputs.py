"""The analysis inputs for localisation, and the report's entries and cautions on lesions."""

from collections.abc import Iterator

from analysis.mark_items import get_mark_item_names
from analysis.report.elements import join_names
from readerstudy.cases.case_tables.changes import format_names
from readerstudy.common.tables import encode_csv
from readerstudy.common.text import format_count
from readerstudy.core import audit
from readerstudy.core.erasable_detail import iter_full_details
from readerstudy.models import AuditEvent, Study
from readerstudy.records import scored_marks
from readerstudy.truth import lesions, panel


def build_marks_csv(study: Study) -> bytes | None:
    """Return the scored marks of the items that have lesions."""
    names = get_mark_item_names(study)
    item_keys = {item_key for _, _, _, item_key, *_ in scored_marks.build_lesion_rows(study)}
    rows = scored_marks.build_analysed_mark_rows(study) if item_keys else []
    named_rows = [(*cells, names[item_key]) for *cells, item_key in rows if item_key in item_keys]
    return encode_csv(scored_marks.ANALYSED_MARK_COLUMNS, named_rows) if named_rows else None


def build_lesions_csv(study: Study) -> bytes | None:
    names, rows = get_mark_item_names(study), scored_marks.build_lesion_rows(study)
    named_rows = [(case, lesion, weight, names[item_key]) for case, lesion, weight, item_key, *_ in rows]
    return encode_csv(scored_marks.ANALYSED_LESION_COLUMNS, named_rows) if named_rows else None


def list_changes(study: Study) -> Iterator[tuple[AuditEvent, str, str]]:
    """Yield (event, description, further text) for each upload of lesions and each use of the experts' truth."""
    for event, detail in iter_full_details(study.events.filter(action=audit.Action.TRUTH_SET).select_related("user")):
        action = "stored the experts' truth" if detail["source"] == "experts" else "uploaded lesions"
        description = f"{event.user} {action} for {format_count(len(detail['cases']), 'case')}"
        labels = sorted(detail.get(lesions.CHANGED_LESIONS_KEY, ()))
        change_text = f" This changed the lesions of {join_names(labels)}. Reason: {detail['reason']}" if labels else ""
        yield event, f"{description} ({join_names(detail['columns'])})", change_text


def list_cautions(study: Study) -> Iterator[str]:
    """Yield cautions for verdicts that are not stored, marks that cannot be scored, and estimated positions."""
    verdicts = panel.list_verdicts(study)
    if unstored_labels := sorted({label for label, _ in panel.find_unstored_truths(study, verdicts)}):
        yield f"The experts' verdict on {format_names(unstored_labels)} is not the stored truth, which the results use."
    if undecided_labels := sorted({verdict.case for verdict in verdicts if not verdict.truth}):
        yield f"The experts have not decided the truth of {format_names(undecided_labels)}."
    scorer, labels = scored_marks.MarkScorer(study), list(study.cases.analysed().values_list("label", flat=True))
    for item in lesions.select_marks_items(study):
        truths = {label: scorer.truths[label, item.key] for label in labels if (label, item.key) in scorer.truths}
        if not any(truth.lesions for truth in truths.values()):
            yield f"{item.label}: no lesion has been located, so there are no localisation results."
            continue
        if unknown_labels := [label for label in labels if label not in truths]:
            yield (
                f"{item.label}: the lesions of {format_names(unknown_labels)} are not known, so marks there are left "
                "out of the localisation results."
            )
        estimated_labels = [
            label for label, truth in truths.items() if scorer.geometries[label].has_estimates(truth.lesions)
        ]
        if estimated_labels:
            yield (
                f"{item.label}: in {format_names(estimated_labels)}, lesions were carried to another acquisition by "
                "centring the anatomy, without registration. Check them under Hits and misses, and upload their "
                "positions for each arm if the patient's pose differs."
            )
