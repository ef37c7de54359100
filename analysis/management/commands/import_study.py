from argparse import ArgumentParser
from pathlib import Path
from typing import Any

from django.conf import settings

from analysis.archive.importing import import_study, open_imported_archive
from readerstudy.common.errors import InputError
from readerstudy.management.base import DatabaseCommand
from readerstudy.members.membership import create_invitation_url
from readerstudy.models import User


class Command(DatabaseCommand):
    help = "Import a study archive as a read-only study."

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("archive", type=Path, metavar="ARCHIVE.zip")
        parser.add_argument(
            "--owner",
            metavar="USERNAME",
            help="its coordinator (the only account that may create studies, else whoever opens the printed link)",
        )

    def handle(self, *, archive: Path, owner: str | None, **options: Any) -> None:
        with archive.open("rb") as file:
            coordinator = import_study(file, str(archive), _resolve_owner(owner))
        study = coordinator.study
        with open_imported_archive(study) as study_archive:
            self.stdout.write(f"Imported “{study.name}”, read-only, with the id {study.id}.")
            self.stdout.write(f"The archive's fingerprint is {study_archive.fingerprint}.")
        if coordinator.user:
            self.stdout.write(f"Its coordinator is {coordinator.user}.")
        else:
            invitation_url = create_invitation_url(coordinator, site_url=settings.PUBLIC_URL or settings.LOCAL_URL)
            self.stdout.write(f"Open this link to become its coordinator: {invitation_url}")


def _resolve_owner(username: str | None) -> User | None:
    if username is None:
        creators = list(User.objects.filter(may_create_studies=True, is_active=True)[:2])
        return creators[0] if len(creators) == 1 else None
    if user := User.objects.filter(username=username).first():
        return user
    raise InputError(f"--owner: there is no account named {username}.")
