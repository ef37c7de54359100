from argparse import ArgumentParser
from typing import Any

from readerstudy.accounts import administration
from readerstudy.management.base import DatabaseCommand
from readerstudy.models import User


class Command(DatabaseCommand):
    help = "Print a single-use link with which someone sets a new password."

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("username")
        parser.add_argument(
            "--lost-phone", action="store_true", help="also turn off two-factor login, and log them out"
        )

    def handle(self, *, username: str, lost_phone: bool, **options: Any) -> None:
        user = administration.get_user(username)
        url = self.create_url(user)
        if lost_phone:
            administration.revoke_lost_phone(user)
        self.stdout.write(url)

    def create_url(self, user: User) -> str:
        return administration.create_reset_url(user)
