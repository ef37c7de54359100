"""The list of checks of `readerstudy doctor`, and running one with a timeout."""

import threading
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from django.db import connection
from django.utils.module_loading import import_string

from readerstudy.common.diagnostics import CheckResult, CheckStatus, registered_check_paths
from readerstudy.common.errors import InputError
from readerstudy.core import pacs_servers
from readerstudy.site import service_checks

CHECK_TIMEOUT_SECONDS = 60


@dataclass(frozen=True)
class Check:
    """name: selects the check on the command line. function: changes nothing, and returns failures as results."""

    name: str
    function: Callable[[], CheckResult]


def _list_pacs_names() -> list[str]:
    try:
        return pacs_servers.list_server_names()
    except InputError:
        return []  # `check_pacs_file` reports it.


def list_checks(*, email_recipient: str | None = None) -> list[Check]:
    return [
        Check("disk", service_checks.check_disk),
        Check("database", service_checks.check_database),
        Check("broker", service_checks.check_broker),
        Check("workers", service_checks.check_workers),
        Check("mail", partial(service_checks.check_mail, email_recipient)),
        Check("sso", service_checks.check_sso),
        Check("pacs", service_checks.check_pacs_file),
        *(Check("pacs", partial(service_checks.check_pacs_server, name)) for name in _list_pacs_names()),
        *(Check(name, import_string(path)) for name, path in registered_check_paths.items()),
    ]


def run_check(check: Check) -> CheckResult:
    """Return the result of `check`, or FAILED if it raises or takes longer than `CHECK_TIMEOUT_SECONDS`."""
    results = []

    def store_result() -> None:
        try:
            results.append(check.function())
        except Exception as error:
            remedy = "Run as the user that runs readerstudy, with the same READERSTUDY_ variables."
            results.append(CheckResult(CheckStatus.FAILED, f"{type(error).__name__}: {error}", remedy))
        finally:
            connection.close()

    # A daemon thread, because a blocked DNS lookup or network file system cannot be interrupted.
    thread = threading.Thread(target=store_result, daemon=True)
    thread.start()
    thread.join(CHECK_TIMEOUT_SECONDS)
    if results:
        return results[0]
    remedy = "Check that the server or file system responds, and that no firewall drops the connection."
    return CheckResult(CheckStatus.FAILED, f"Timed out after {CHECK_TIMEOUT_SECONDS} s.", remedy)
