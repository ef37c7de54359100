import multiprocessing
from concurrent.futures import ProcessPoolExecutor

from django.db import connections

from readerstudy.management.commands import serve
from readerstudy.site import demo, parent_watchdog


def _exit_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent_watchdog.exit_on_pipe_close(parent.sentinel)


class Command(serve.Command):
    help = "Make two example studies, then serve them. Each start gives the demo's accounts new passwords."

    def prepare_first_login(self, site_url: str) -> None:
        passwords = demo.reset_passwords()
        connections.close_all()
        # Use a subprocess, so that torch is not loaded into this long-running process.
        with ProcessPoolExecutor(1, multiprocessing.get_context("fork"), _exit_with_parent) as pool:
            pool.submit(demo.create_studies, print).result()
        self.stdout.write("\nLog in as:")
        for username, password in passwords.items():
            self.stdout.write(f"  {username:20}{password}")
