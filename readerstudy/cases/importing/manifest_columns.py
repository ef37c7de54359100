"""The truth and subgroup columns of an import's manifest, previewed and saved like an uploaded case table."""

from collections.abc import Sequence

from readerstudy.cases.case_tables import changes, store
from readerstudy.cases.case_tables.columns import CASE, ColumnChoices, list_uses, parse_columns
from readerstudy.cases.identity import compute_source_hash
from readerstudy.cases.importing.plan import NEW, CasePlan
from readerstudy.cases.importing.staged_state import Decisions
from readerstudy.common.errors import InputError
from readerstudy.common.table_columns import compute_column_key
from readerstudy.common.tables import Table
from readerstudy.models import Study


def get_choices(study: Study, decisions: Decisions) -> ColumnChoices:
    """Return the column choices in `decisions`, omitting those for items that `study` no longer has."""
    allowed_uses = list_uses(store.get_lesion_labels(study))
    uses = {heading: use for heading, use in decisions.column_uses.items() if use in allowed_uses}
    return ColumnChoices(uses, decisions.blank_truth)


def preview_columns(study: Study, plans: Sequence[CasePlan], decisions: Decisions) -> list[changes.ColumnChange]:
    return compute_column_changes(study, plans, get_choices(study, decisions))


def compute_column_changes(
    study: Study, plans: Sequence[CasePlan], choices: ColumnChoices
) -> list[changes.ColumnChange]:
    """Return the changes from manifest columns outside `manifest.ROLES`. A new case's target is its source hash."""
    rows = [(number, cells, _get_target(plan)) for plan in plans for number, cells in plan.source.manifest_rows]
    rows.sort(key=lambda row: row[0])
    keys = {heading: compute_column_key(heading) for heading in (rows[0][1] if rows else ())}
    if not keys and not choices.uses:
        return []
    table = Table(
        name="The manifest",
        columns={key: [cells[heading] for _, cells, _ in rows] for heading, key in keys.items()},
        headings={key: heading for heading, key in keys.items()},
        row_numbers=[number for number, _, _ in rows],
        separator="",
    )
    if CASE in choices.uses.values():
        raise InputError("The manifest's case column is chosen when it is uploaded.")
    columns = parse_columns(
        table,
        [target for _, _, target in rows],
        store.get_lesion_labels(study),
        choices,
        subgroup_names=changes.list_stored_subgroups(study),
    )
    new_targets = [compute_source_hash(plan.source.name) for plan in plans if plan.action == NEW]
    counted_targets = [*study.cases.analysed().values_list("label", flat=True), *new_targets]
    return changes.compute_changes(study, columns, counted_targets, allow_removal=False)


def describe_stored_truth(
    study: Study, plans: Sequence[CasePlan], column_changes: Sequence[changes.ColumnChange]
) -> list[str]:
    """Return a message for each stored truth column absent from the manifest, with its coverage of the new cases."""
    case_hashes = [
        {compute_source_hash(plan.source.name), *(scan.identity.patient_hash for scan in plan.scans_to_store)}
        for plan in plans
        if plan.action == NEW
    ]
    manifest_names, values = {change.column.name for change in column_changes}, store.load_values(study)
    return [
        f"The stored truth of {column.item.label} covers "
        f"{sum(not hashes.isdisjoint(values[name]) for hashes in case_hashes):,} of the {len(case_hashes):,} new cases."
        for name, column in store.get_columns(study).items()
        if column.item and case_hashes and name not in manifest_names
    ]


def _get_target(plan: CasePlan) -> str | None:
    if plan.action == NEW:
        return compute_source_hash(plan.source.name)
    return plan.match.case.label if plan.match and (plan.scans_to_store or plan.already_imported) else None
