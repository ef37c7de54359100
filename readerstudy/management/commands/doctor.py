from argparse import ArgumentParser
from typing import Any

from readerstudy.common.diagnostics import CheckStatus
from readerstudy.common.errors import InputError
from readerstudy.management.base import FileCommand


class Command(FileCommand):
    help = "Check this host's installation and services, and say how to fix each failure. It changes nothing."

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("names", nargs="*", metavar="CHECK", help="run only these checks, such as mail or gpu")
        parser.add_argument("--send-email", dest="email_recipient", metavar="ADDRESS", help="also send a test email")

    def handle(self, *, names: list[str], email_recipient: str | None, **options: Any) -> None:
        from readerstudy.site import doctor

        checks = doctor.list_checks(email_recipient=email_recipient)
        known_names = dict.fromkeys(check.name for check in checks)
        if unknown_names := [name for name in names if name not in known_names]:
            raise InputError(f"Unknown check {unknown_names[0]!r}. The checks are: {', '.join(known_names)}.")
        selected_names = {*(names or known_names), *(["mail"] if email_recipient else [])}
        failed_names = []
        for check in checks:
            if check.name not in selected_names:
                continue
            result = doctor.run_check(check)
            self.stdout.write(f"{result.status:9}{check.name:10}{result.message}")
            if result.remedy:
                self.stdout.write(f"{'':19}{result.remedy}")
            self.stdout.flush()
            if result.status == CheckStatus.FAILED:
                failed_names.append(check.name)
        if failed_names:
            raise InputError(f"Failed checks: {', '.join(dict.fromkeys(failed_names))}.")
