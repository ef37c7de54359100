"""Check the screening's verdicts on models whose behaviour is known, and time it.

python benchmarks/screening.py verdicts SCAN... [--degradation noise] [--modality mri] [--model FILE]
python benchmarks/screening.py speed SCAN... [--count 10]

`verdicts` screens all scans together and each scan alone. Its status is 1 if a verdict is not the expected one.
`--model` screens that model instead of the known ones. `speed` screens a copy, repeating the scans up to --count.
"""

import argparse
import itertools
import sys
import time
from dataclasses import replace
from pathlib import Path

import numpy as np

sys.path.insert(0, str(Path(__file__).resolve().parent.parent))

from correction.engine.evaluation.cases import ScreeningCase, ScreeningSettings
from correction.engine.evaluation.measurements import measure_case
from correction.engine.evaluation.screening import screen_models, summarize_cases
from correction.engine.evaluation.trials import build_trials, prefetch_trials
from correction.engine.evaluation.verdicts import CRITERIA, Verdict
from correction.engine.loading.corrector import load_corrector
from correction.engine.simulation.severities import Degradation
from correction.modalities import MODALITIES_BY_OPTION
from imaging.files import read_volume
from tests import known_models

KNOWN_MODELS = {
    "copy": (known_models.copy_input, Verdict.NO_EFFECT),
    **{f"blur {sigma}": (known_models.build_blur(sigma), Verdict.HARMS) for sigma in (0.5, 0.7, 1, 2, 4)},
    **{f"median {size}": (known_models.build_median_filter(size), Verdict.HARMS) for size in (3, 5)},
    "spots": (known_models.paint_spots, Verdict.HARMS),
    "truth": (known_models.return_truth, Verdict.HELPS),
    "half truth": (known_models.halve_degradation, Verdict.HELPS),
}
FIGURE_NAMES = list(dict.fromkeys(criterion.figure for criterion in CRITERIA))


def check_verdicts(cases: list[ScreeningCase], settings: ScreeningSettings, models: dict) -> bool:
    measurements = {name: [] for name in models}
    for case in cases:
        trials = build_trials(case, settings)
        for name, (run_model, _) in models.items():
            outputs = {image.name: run_model(trials, image) for image in trials.list_inputs()}
            measurements[name].append(measure_case(trials, outputs))
    print(f"{'':<12}", *FIGURE_NAMES, "| all scans; each alone")
    is_correct = True
    for name, (_, expected_verdict) in models.items():
        results = [summarize_cases(group) for group in (measurements[name], *([case] for case in measurements[name]))]
        verdicts, figures = [result.assessment.verdict for result in results], results[0].figures
        values = (f"{figures[key].value if key in figures else np.nan:{len(key)}.3f}" for key in FIGURE_NAMES)
        print(f"{name:<12}", *values, f"| {verdicts[0]};", *verdicts[1:])
        is_correct &= expected_verdict is None or set(verdicts) == {expected_verdict}
    return is_correct


def measure_speed(cases: list[ScreeningCase], settings: ScreeningSettings, count: int) -> None:
    start_wall, start_cpu = time.perf_counter(), time.process_time()
    # The seed of a case depends on its voxels, so an offset gives each repeat its own motion.
    repeated_cases = (
        replace(case, clean=case.clean.replace_voxels(case.clean.voxels + index // len(cases)))
        for index, case in zip(range(count), itertools.cycle(cases))
    )
    screen_models(prefetch_trials(repeated_cases, settings), {"copy": lambda image: image.volume})
    print(f"{count} scans: {time.perf_counter() - start_wall:.0f} s wall, {time.process_time() - start_cpu:.0f} s CPU")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("task", choices=["verdicts", "speed"])
    parser.add_argument("scans", type=Path, nargs="+")
    parser.add_argument("--degradation", type=Degradation, default=Degradation.MOTION)
    parser.add_argument("--modality", choices=MODALITIES_BY_OPTION, default="ct")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--slices", type=int, nargs=2, default=[None], metavar=("START", "STOP"))
    parser.add_argument("--only", nargs="+", choices=KNOWN_MODELS, default=list(KNOWN_MODELS))
    parser.add_argument("--model", type=Path)
    parser.add_argument("--count", type=int, default=10)
    options = parser.parse_args()
    settings, cases = ScreeningSettings(options.degradation, seed=options.seed), []
    for path in options.scans:
        volume = replace(read_volume(path), modality=MODALITIES_BY_OPTION[options.modality].code)
        cases.append(ScreeningCase(path.name, volume.replace_voxels(volume.voxels[slice(*options.slices)])))
    if options.task == "speed":
        measure_speed(cases, settings, options.count)
        return
    models = {name: KNOWN_MODELS[name] for name in options.only}
    if options.model:
        corrector = load_corrector(options.model)
        models = {options.model.stem: (lambda trials, image: corrector.correct_volume(image.volume), None)}
    sys.exit(0 if check_verdicts(cases, settings, models) else 1)


if __name__ == "__main__":
    main()
