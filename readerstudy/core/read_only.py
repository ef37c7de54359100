"""An imported study is read-only. Every page, endpoint and command that names a study passes through this check."""

import re

from readerstudy.common.errors import InputError
from readerstudy.models import Study

# The routes that read an imported study, manage who can read it, or delete it. Any other route is refused.
IMPORTED_STUDY_ROUTES = re.compile(
    r"analysis:(api-)?(archive|imported-study|imported-file)"
    r"|readerstudy:(api-)?(study|records|events|verify|people|members|invite-again|remove-member)"
    r"|readerstudy:(delete-study|api-study-deletion)"
)


class ReadOnlyStudyError(InputError):
    pass


def check_imported_study_access(study: Study, route_name: str = "") -> None:
    """Raise ReadOnlyStudyError if `study` is imported and `route_name` is not allowed. A command has no route."""
    if study.is_imported and not IMPORTED_STUDY_ROUTES.fullmatch(route_name):
        raise ReadOnlyStudyError(
            f"“{study.name}” was imported from an archive, and is read-only. "
            f"Its results, records and archive are at /studies/{study.id}/imported/."
        )
