"""Entry point: runs models on the trials of each case, and returns their figures and verdicts."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np

from correction.engine.evaluation.figures import compute_figures
from correction.engine.evaluation.measurements import (
    STAGES,
    CaseMeasurements,
    GalleryEntry,
    measure_case,
    select_worst_entries,
)
from correction.engine.evaluation.texture import FREQUENCIES
from correction.engine.evaluation.trials import CaseTrials, ModelInput
from correction.engine.evaluation.verdicts import Assessment, Figure, assess_figures
from imaging.volume import Volume

# Returns the model's output, on the grid of the input.
ModelFunction = Callable[[ModelInput], Volume]
# Receives the name of a model, the trials of a case, and the outputs by input name.
OutputCallback = Callable[[str, CaseTrials, Mapping[str, Volume]], None]


@dataclass(frozen=True)
class ScreeningResult:
    """spectra: by stage, the mean noise power spectrum as (cycles/mm, power) points."""

    case_count: int
    pair_count: int
    figures: dict[str, Figure]
    spectra: dict[str, list[tuple[float, float]]]
    losses: list[GalleryEntry]
    inventions: list[GalleryEntry]

    @property
    def assessment(self) -> Assessment:
        return assess_figures(self.figures)


def screen_models(
    cases: Iterable[CaseTrials], models: Mapping[str, ModelFunction], on_outputs: OutputCallback | None = None
) -> dict[str, ScreeningResult]:
    """Return the result of each of `models` by name. Memory use is independent of the number of cases."""
    futures: dict[str, list[Future[CaseMeasurements]]] = {name: [] for name in models}
    previous_future = None
    # One output is measured while the next case is simulated and corrected.
    with ThreadPoolExecutor(max_workers=1) as executor:
        for trials in cases:
            for name, run_model in models.items():
                outputs = {image.name: run_model(image) for image in trials.list_inputs()}
                if on_outputs:
                    on_outputs(name, trials, outputs)
                if previous_future:
                    previous_future.result()
                previous_future = executor.submit(measure_case, trials, outputs)
                futures[name].append(previous_future)
    return {name: summarize_cases([future.result() for future in futures[name]]) for name in models}


def summarize_cases(cases: Sequence[CaseMeasurements]) -> ScreeningResult:
    spectra = {}
    for stage in STAGES:
        powers = np.array([spectrum for case in cases for spectrum in case.spectra[stage]]).T
        spectra[stage] = [
            (round(float(frequency), 3), float(np.nanmean(values)))
            for frequency, values in zip(FREQUENCIES, powers, strict=True)
            if np.isfinite(values).any()
        ]
    return ScreeningResult(
        case_count=len(cases),
        pair_count=sum(case.pair_count for case in cases),
        figures=compute_figures(cases),
        spectra=spectra,
        losses=select_worst_entries([entry for case in cases for entry in case.losses]),
        inventions=select_worst_entries([entry for case in cases for entry in case.inventions]),
    )
