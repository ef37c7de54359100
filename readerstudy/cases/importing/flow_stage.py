"""A stage of the case flow. Reports store it, so this module imports no models."""

from dataclasses import dataclass, field


@dataclass
class Stage:
    """A stage of the case flow. `excluded` counts, by reason, the entries excluded before the next stage."""

    title: str
    count: int
    excluded: dict[str, int] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
