"""The images that a screening gives to a model: a scan, clean and degraded, each without and with planted findings."""

import hashlib
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from correction.engine.core.devices import use_full_precision
from correction.engine.evaluation.anatomy import Anatomy, build_anatomy
from correction.engine.evaluation.cases import DegradedScan, ScreeningCase, ScreeningSettings
from correction.engine.evaluation.findings import SyntheticFinding, sample_findings
from correction.engine.evaluation.metrics import validate_pair
from correction.engine.simulation.noise import add_noise
from correction.engine.simulation.severities import Degradation
from correction.engine.simulation.simulators import (
    derive_scan_seed,
    replay_motion,
    simulate_motion,
    validate_motion_record,
)
from imaging.volume import Volume
from readerstudy.common.errors import InputError, prefix_errors

Degrade = Callable[[Volume], Volume]
PREFETCH_CASE_COUNT = 2


@dataclass(frozen=True)
class ModelInput:
    """name: unique in a screening. It ends in a hash of the scan and the settings, so results cannot be mixed up."""

    name: str
    volume: Volume


@dataclass(frozen=True)
class PlantedFindings:
    """image: a trial's image with the findings. added_values: their true shapes, in contrast units."""

    image: ModelInput
    added_values: np.ndarray
    findings: list[SyntheticFinding]


@dataclass(frozen=True)
class Trial:
    """is_scored: false for a degradation that was simulated only because no supplied one can take findings."""

    name: str
    image: ModelInput
    planted: PlantedFindings | None
    is_scored: bool = True


@dataclass(frozen=True)
class CaseTrials:
    """pair_count: how many of the `degraded` trials the user supplied."""

    name: str
    anatomy: Anatomy
    clean: Trial
    degraded: list[Trial]
    pair_count: int

    def list_inputs(self) -> list[ModelInput]:
        trials = [self.clean, *self.degraded]
        return [trial.image for trial in trials] + [trial.planted.image for trial in trials if trial.planted]


def build_trials(case: ScreeningCase, settings: ScreeningSettings, device: str | None = None) -> CaseTrials:
    """Plant findings in `case.clean` and degrade it. The result depends only on the case and `settings`."""
    with prefix_errors(case.name):
        return _TrialBuilder(case, settings, device).build_trials()


def prefetch_trials(
    cases: Iterable[ScreeningCase], settings: ScreeningSettings, device: str | None = None
) -> Iterator[CaseTrials]:
    """Yield `build_trials` of each of `cases` in order. Cases are built in threads, as one simulation uses one core."""
    futures: deque[Future[CaseTrials]] = deque()
    # The precision flags are global. Holding them here stops one thread from resetting them while another runs.
    with use_full_precision(), ThreadPoolExecutor(PREFETCH_CASE_COUNT) as executor:
        for case in cases:
            futures.append(executor.submit(build_trials, case, settings, device))
            if len(futures) > PREFETCH_CASE_COUNT:
                yield futures.popleft().result()
        while futures:
            yield futures.popleft().result()


class _TrialBuilder:
    def __init__(self, case: ScreeningCase, settings: ScreeningSettings, device: str | None) -> None:
        self.case, self.settings, self.device = case, settings, device
        self.anatomy = build_anatomy(case.clean)
        self.seed = derive_scan_seed(case.clean, settings.seed)
        self.rng = np.random.default_rng([self.seed, 1])
        recipe = f"{self.seed} {settings.degradation} {settings.severity} {case.clean.modality}"
        self.suffix = hashlib.sha256(recipe.encode()).hexdigest()[:6]

    def build_trials(self) -> CaseTrials:
        trials = [self._build_supplied_trial(scan) for scan in self.case.degraded_scans]
        if not any(scan.record for scan in self.case.degraded_scans):
            name = f"{self.case.name}_degraded"
            degraded, degrade = self._simulate_degradation()
            planted = self._plant_findings(name, degraded, degrade)
            trials.append(Trial(name, self._build_input(name, degraded), planted, is_scored=not trials))
        name, clean_planted = f"{self.case.name}_clean", None
        if planted := next((trial.planted for trial in trials if trial.planted), None):
            volume = self.anatomy.build_volume(self.anatomy.values + planted.added_values)
            image = self._build_input(f"{name}-findings", volume)
            clean_planted = PlantedFindings(image, planted.added_values, planted.findings)
        clean_trial = Trial(name, self._build_input(name, self.case.clean), clean_planted)
        return CaseTrials(self.case.name, self.anatomy, clean_trial, trials, len(self.case.degraded_scans))

    def _build_input(self, name: str, volume: Volume) -> ModelInput:
        return ModelInput(f"{name}_{self.suffix}", volume)

    def _build_supplied_trial(self, scan: DegradedScan) -> Trial:
        validate_pair(self.case.clean, scan.volume)
        image = self._build_input(scan.name, scan.volume)
        if scan.record is None:
            return Trial(scan.name, image, None)
        try:
            validate_motion_record(scan.record)
        except ValueError as error:
            raise InputError(f"{scan.name}.json is not a record written by simulate_motion.") from error
        replay, read_values = self._build_replay(scan.record), self.anatomy.read_values
        # Add the residual of the replay, so that a pair from an earlier simulator version is also measured correctly.
        residual = read_values(scan.volume) - read_values(replay(self.case.clean))

        def degrade(volume: Volume) -> Volume:
            return self.anatomy.build_volume(read_values(replay(volume)) + residual)

        return Trial(scan.name, image, self._plant_findings(scan.name, scan.volume, degrade))

    def _build_replay(self, record: dict[str, Any]) -> Degrade:
        return partial(replay_motion, record=record, progress=lambda fraction: None, device=self.device)

    def _simulate_degradation(self) -> tuple[Volume, Degrade]:
        """Return the degraded clean scan, and a function that applies the same degradation to another."""
        if self.settings.degradation == Degradation.NOISE:
            degrade = partial(add_noise, seed=self.seed, severity=self.settings.severity, reference=self.case.clean)
            return degrade(self.case.clean), degrade
        degraded, record = simulate_motion(
            self.case.clean,
            seed=self.seed,
            severity=self.settings.severity,
            progress=lambda fraction: None,
            device=self.device,
        )
        return degraded, self._build_replay(record)

    def _plant_findings(self, name: str, degraded: Volume, degrade: Degrade) -> PlantedFindings | None:
        added_values, findings = sample_findings(self.anatomy, self.anatomy.read_values(degraded), self.rng)
        if not findings:
            return None
        volume = degrade(self.anatomy.build_volume(self.anatomy.values + added_values))
        return PlantedFindings(self._build_input(f"{name}-findings", volume), added_values, findings)
