from typing import Any

from readerstudy.common.errors import InputError
from readerstudy.common.tables import encode_csv
from readerstudy.core import audit, database
from readerstudy.erasure.studies import list_deleted_study_ids
from readerstudy.management.base import DatabaseCommand
from readerstudy.models import Study
from readerstudy.records import integrity
from readerstudy.records.exports import AUDIT_COLUMNS, build_audit_rows


class Command(DatabaseCommand):
    help = "Print the events of no study (logins, tokens, models) as CSV, and check every trail for tampering."

    def handle(self, **options: Any) -> None:
        self.stdout.write(encode_csv(AUDIT_COLUMNS, build_audit_rows(None)).decode("utf-8-sig"), ending="")
        with database.open_snapshot():
            errors = [f"Accounts: {error}" for error in audit.verify_chain(None)]
        studies = Study.objects.exclude(id__in=list_deleted_study_ids())
        errors += [f"{study.name}: {error}" for study in studies for error in integrity.verify_study(study)]
        if errors:
            raise InputError("\n".join(["The database was changed outside readerstudy.", *errors]))
