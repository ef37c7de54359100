from typing import Any

from django.conf import settings

from readerstudy.management.base import DatabaseCommand
from readerstudy.members import membership


class Command(DatabaseCommand):
    help = "Print a single-use link to an account that may create studies."

    def handle(self, **options: Any) -> None:
        self.stdout.write(membership.create_invitation_url(None, site_url=settings.PUBLIC_URL or settings.LOCAL_URL))
