"""The inputs of a screening. The web process imports this module, so it must not import torch."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from correction.engine.simulation.severities import Degradation
from imaging.volume import Volume


@dataclass(frozen=True)
class ScreeningSettings:
    degradation: Degradation = Degradation.MOTION
    severity: str = "mixed"
    seed: int = 0


@dataclass(frozen=True)
class DegradedScan:
    """The degraded member of a pair. record: its motion record, if it has one."""

    name: str
    volume: Volume
    record: dict[str, Any] | None = None


@dataclass(frozen=True)
class ScreeningCase:
    """A clean scan with its modality set, and the degraded scans that the user supplied with it."""

    name: str
    clean: Volume
    degraded_scans: Sequence[DegradedScan] = ()
