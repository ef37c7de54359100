from readerstudy.accounts import administration
from readerstudy.management.commands import reset_password
from readerstudy.models import User


class Command(reset_password.Command):
    help = "Print a single-use link that logs someone in without a password or single sign-on."

    def create_url(self, user: User) -> str:
        return administration.create_login_url(user)
