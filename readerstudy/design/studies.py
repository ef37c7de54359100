"""Creating, copying and looking up studies, and locking drafts."""

from typing import Any

from django.db import transaction

from readerstudy.common.errors import InputError
from readerstudy.core import audit
from readerstudy.core.read_only import check_imported_study_access
from readerstudy.design import protocol
from readerstudy.design.protocol_templates import DEFAULT_TEMPLATE, TEMPLATES
from readerstudy.design.series_types import create_default_series_type
from readerstudy.design.staged_launch import abort_staged_launch
from readerstudy.models import Member, Role, Study, User


@transaction.atomic
def create_study(
    coordinator: User, design: protocol.Protocol | None = None, *, simulated: bool = False, **settings: Any
) -> Study:
    """Create a draft from `design`, or from `DEFAULT_TEMPLATE` if None. `settings` override its values."""
    study = Study.objects.create(simulated=simulated)
    create_default_series_type(study)
    Member.objects.create(study=study, user=coordinator, role=Role.COORDINATOR, name=coordinator.username[:100])
    audit.record(audit.Action.STUDY_CREATED, study=study, user=coordinator)
    return protocol.apply_protocol(
        study, (TEMPLATES[DEFAULT_TEMPLATE][1] if design is None else design) | settings, coordinator
    )


def copy_study(study: Study, coordinator: User) -> Study:
    """Create a draft with the protocol of `study`, a new seed, no cases, and `coordinator` as its only member."""
    return create_study(coordinator, protocol.export_protocol(study), name=f"Copy of {study.name}"[:200])


def get_study_by_name(name: str) -> Study:
    """Return the study with `name` as its name or id, for a command. An imported study is refused."""
    studies = list(Study.objects.all())
    matches = [study for study in studies if name.casefold() in (study.name.casefold(), str(study.id))]
    if len(matches) != 1:
        listing = "".join(f"\n  {study.id}  {study.name}" for study in matches or studies)
        hint = " Give one of:" if listing else ""
        raise InputError(f"{len(matches) or 'No'} studies are named {name}.{hint}{listing}")
    check_imported_study_access(matches[0])
    return matches[0]


def check_is_draft(study: Study) -> None:
    if not study.is_draft:
        raise InputError("The study has been launched, so its design and cases can no longer change.")


def lock_draft(study: Study) -> Study:
    """Lock and reload a draft in order to change it. That aborts a launch which has begun to store its rows."""
    current_study = study.lock_for_update()
    check_is_draft(current_study)
    abort_staged_launch(current_study)
    return current_study
