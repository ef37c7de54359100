from argparse import ArgumentParser
from typing import Any

from readerstudy.jobs import job_queue
from readerstudy.management.base import DatabaseCommand
from readerstudy.site import serving


class Command(DatabaseCommand):
    help = "Run workers and no web server, on a host that shares the database, the broker and the home folder."

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument(
            "--queue",
            action="append",
            choices=job_queue.QUEUES,
            help="run a worker for this queue; repeat for more workers (default: one for each queue)",
        )

    def handle(self, *, queue: list[str] | None, **options: Any) -> None:
        queues = queue or job_queue.QUEUES
        self.stdout.write(f"Working on: {', '.join(queues)} (Ctrl-C stops it)")
        self.stdout.flush()
        serving.supervise_processes(queues=queues)
