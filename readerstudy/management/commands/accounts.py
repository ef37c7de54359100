from argparse import ArgumentParser
from typing import Any

from readerstudy.accounts import administration
from readerstudy.accounts.sso import identities
from readerstudy.common.tables import encode_csv
from readerstudy.management.base import DatabaseCommand
from readerstudy.models import User

COLUMNS = ("username", "email", "active", "linked_to")


class Command(DatabaseCommand):
    help = "Print the accounts as CSV, or deactivate, activate or unlink one."

    def add_arguments(self, parser: ArgumentParser) -> None:
        actions = parser.add_mutually_exclusive_group()
        actions.add_argument("--deactivate", metavar="NAME", help="block every login, and revoke sessions and tokens")
        actions.add_argument("--activate", metavar="NAME", help="allow logins again")
        actions.add_argument(
            "--unlink", metavar="NAME", help="remove the link to single sign-on, and revoke sessions and tokens"
        )

    def handle(self, *, deactivate: str | None, activate: str | None, unlink: str | None, **options: Any) -> None:
        users = User.objects.order_by("username")
        if username := deactivate or activate or unlink:
            user = administration.get_user(username)
            if unlink:
                identities.unlink_identity(user, actor=None)
                administration.revoke_access(user)
            else:
                administration.set_active(user, is_active=bool(activate))
            users = users.filter(id=user.id)
        rows = [
            (user.username, user.email, "yes" if user.is_active else "no", identities.get_link_label(user))
            for user in users
        ]
        self.stdout.write(encode_csv(COLUMNS, rows).decode("utf-8-sig"), ending="")
