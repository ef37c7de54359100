"""Ties each study's newest case table to its cases and items, and signs it, the plan and the runs."""

from contextlib import suppress
from typing import Any

from django.conf import settings
from django.db import migrations
from django.utils import timezone

from analysis.models import RUNS_STATE_NAME, serialize_plan_versions, serialize_runs
from readerstudy.cases.case_tables.cells import parse_truth
from readerstudy.cases.case_tables.store import serialize_values
from readerstudy.common.errors import InputError
from readerstudy.core import audit, home


def copy_case_tables(apps: Any, schema_editor: Any) -> None:
    case_value_model = apps.get_model("readerstudy", "CaseValue")
    for study in apps.get_model("readerstudy", "Study").objects.filter(case_columns=None):
        table = study.case_tables.order_by("id").last()
        case_ids = dict(study.cases.values_list("label", "id"))
        for name, values_by_label in table.columns.items() if table else ():
            values = {case_ids[label]: value for label, value in values_by_label.items() if label in case_ids}
            fields = {"name": name}
            if item := study.items.filter(key=name).first():
                # A column that was stored before its item existed holds text, which may not be a truth.
                with suppress(ValueError):
                    values = {case_id: parse_truth(str(value)) for case_id, value in values.items()}
                    fields = {"item": item}
            if values := {case_id: value for case_id, value in values.items() if value is not None}:
                column = study.case_columns.create(**fields)
                case_value_model.objects.bulk_create(
                    case_value_model(column=column, case_id=case_id, value=value) for case_id, value in values.items()
                )


def sign_states(apps: Any, schema_editor: Any) -> None:
    for study in apps.get_model("readerstudy", "Study").objects.all():
        if not (home.HOME / "audit.key").exists():
            raise InputError(f"{home.HOME} lacks this database's keys. Set READERSTUDY_HOME to its own directory.")
        states = {"analysis plan": serialize_plan_versions(study), "case table": serialize_values(study)}
        states[RUNS_STATE_NAME] = serialize_runs(study)
        for name, state in states.items():
            if not state or study.events.filter(detail__signature__state=name).exists():
                continue
            signature = {"state": name, "before": audit.sign_state([]), "after": audit.sign_state(state)}
            event = audit.Event(study.id, None, f"{name} signed", {"signature": signature}, timezone.now())
            head, _ = apps.get_model("readerstudy", "AuditHead").objects.get_or_create(id=study.id)
            digest, head.seal = audit.compute_digest_and_seal(str(settings.AUDIT_KEY), head.seal, event)
            apps.get_model("readerstudy", "AuditEvent").objects.create(**event._asdict(), digest=digest)
            head.save()


class Migration(migrations.Migration):
    dependencies = [("analysis", "0001_initial"), ("readerstudy", "0004_case_values")]
    operations = [
        migrations.RunPython(copy_case_tables, migrations.RunPython.noop),
        migrations.RunPython(sign_states, migrations.RunPython.noop),
    ]
