"""The effects of each irreversible action on a study's current state, for confirmation pages and API previews.

A `describe_*` function returns an empty list if the study's state does not allow its action.
"""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

from readerstudy.core.concurrency import ConflictError, compute_version


@dataclass(frozen=True)
class Consequence:
    """One effect of an irreversible action.

    requires_acknowledgement: true for an effect that the originating page did not display, such as a side effect.
    identity: replaces `text` in `key`, if `text` contains counts that change during reading.
    """

    text: str
    requires_acknowledgement: bool = False
    identity: Any = None

    @property
    def key(self) -> str:
        return compute_version(self.identity or self.text)


class UnacknowledgedError(ConflictError):
    def __init__(self, consequences: list[Consequence]) -> None:
        super().__init__(
            " ".join(
                ["Nothing was changed. Acknowledge this first:", *(consequence.text for consequence in consequences)]
            )
        )
        self.consequences = consequences


def check_acknowledged(
    consequences: list[Consequence], acknowledged: Collection[str], *, require_all: bool = False
) -> None:
    """Raise UnacknowledgedError if the key of a required consequence is not in `acknowledged`.

    Call it with the study's lock held, in the transaction that performs the action.
    """
    required_consequences = [
        consequence for consequence in consequences if require_all or consequence.requires_acknowledgement
    ]
    if unacknowledged_consequences := [
        consequence for consequence in required_consequences if consequence.key not in acknowledged
    ]:
        raise UnacknowledgedError(unacknowledged_consequences)
