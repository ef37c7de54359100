from argparse import ArgumentParser
from typing import Any

from readerstudy.jobs import job_queue
from readerstudy.management.base import DatabaseCommand
from readerstudy.members import membership
from readerstudy.models import User
from readerstudy.site import serving
from readerstudy.site.demo import ACCOUNTS as DEMO_ACCOUNTS


class Command(DatabaseCommand):
    help = "Bring the database up to date, then run the web server and the workers."

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("--host", default="127.0.0.1", help="address to listen on (default: this machine only)")
        parser.add_argument("--port", type=int, default=8000)
        parser.add_argument("--web-processes", type=int, choices=range(1, 65), metavar="N", default=2)
        parser.add_argument(
            "--queue",
            action="append",
            choices=[*job_queue.QUEUES, "none"],
            help="run a worker for this queue; repeat for more workers (default: one for each queue)",
        )

    def handle(self, *, host: str, port: int, web_processes: int, queue: list[str] | None, **options: Any) -> None:
        listener = serving.create_listener(host, port)
        site_url = serving.get_site_url(listener)
        self.prepare_first_login(site_url)
        self.stdout.write(f"\nreaderstudy is at {site_url}/ (Ctrl-C stops it)")
        self.stdout.flush()
        queues = [name for name in queue or job_queue.QUEUES if name != "none"]
        serving.supervise_processes(listener, web_processes=web_processes, queues=queues)

    def prepare_first_login(self, site_url: str) -> None:
        if not User.objects.filter(may_create_studies=True).exclude(username__in=DEMO_ACCOUNTS).exists():
            invitation_url = membership.create_invitation_url(None, site_url=site_url)
            self.stdout.write(f"Make the first coordinator's account at {invitation_url}")
