import sys
from argparse import ArgumentParser
from typing import Any

from readerstudy.common.errors import InputError
from readerstudy.design.studies import get_study_by_name
from readerstudy.erasure import patients
from readerstudy.management.base import DatabaseCommand


class Command(DatabaseCommand):
    help = "Permanently erase a case's patient in every study. It first lists what will be deleted."

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("study", help="its name or id")
        parser.add_argument("case", help="the case's label in that study")
        mode = parser.add_mutually_exclusive_group()
        mode.add_argument("--dry-run", action="store_true", help="only list what would be deleted")
        mode.add_argument("--yes", "--no-input", action="store_true", help="do not ask for confirmation on a terminal")

    def handle(self, *, study: str, case: str, dry_run: bool, yes: bool, **options: Any) -> None:
        selected_study = get_study_by_name(study)
        selected_case = selected_study.cases.filter(label__iexact=case).first()
        if selected_case is None:
            raise InputError(f"The study “{selected_study.name}” has no case {case}. It may already be erased.")
        consequences = patients.describe_patient_erasure(selected_case, None)
        for consequence in consequences:
            self.stdout.write(consequence.text)
        if dry_run:
            return
        if not yes and sys.stdin.isatty():
            self.stdout.write(f"Type {selected_case.label} to erase the patient: ", ending="")
            self.stdout.flush()
            if sys.stdin.readline().strip().casefold() != case.casefold():
                raise InputError(f"Nothing was erased: expected {selected_case.label}.")
        keys = [consequence.key for consequence in consequences]
        self.stdout.write(patients.erase_patient(selected_case, None, acknowledged=keys).message)
