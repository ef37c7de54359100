"""The result of a check of `readerstudy doctor`, and the checks that other apps register."""

from dataclasses import dataclass
from enum import StrEnum

# Dotted paths of functions that return a CheckResult, by check name.
registered_check_paths: dict[str, str] = {}


class CheckStatus(StrEnum):
    OK = "ok"
    DISABLED = "off"
    WARNING = "warning"
    FAILED = "FAILED"


@dataclass(frozen=True)
class CheckResult:
    """Neither `message` nor `remedy` may contain a secret: users paste the output into support requests."""

    status: CheckStatus
    message: str
    remedy: str = ""


def register_check(name: str, function_path: str) -> None:
    registered_check_paths[name] = function_path
