"""Speed and memory of CT correction.

python benchmarks/correction_speed.py cpu      the whole `correct` command, versus the paper preset in plain float32
python benchmarks/correction_speed.py memory   the command's peak memory on 512×512×128
python benchmarks/correction_speed.py gpu      the loaded model, and the paper preset's plain and tuned paths
"""

import argparse
import os
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from torch.nn.attention import SDPBackend, sdpa_kernel

sys.path.insert(0, str(Path(__file__).resolve().parent.parent))

from correction.engine.core.devices import select_device, use_mixed_precision
from correction.engine.core.intensity import equalise_histogram, invert_equalisation
from correction.engine.core.model_card import BUNDLED_MODEL_PATHS
from correction.engine.core.shapes import sample_scanner_noise
from correction.engine.core.tiling import build_overlapping_tiles
from correction.engine.ct.paper.model import EDM, TILE_SIZE, PaperModel
from correction.engine.loading.corrector import load_corrector
from correction.engine.loading.serialization import load_model
from correction.engine.simulation.ct.acquisition import simulate_acquisition
from correction.engine.simulation.ct.anatomy.heads import generate_head
from correction.engine.simulation.ct.motion import Motion, sample_motion
from correction.engine.simulation.ct.pairs import build_volume
from imaging.volume import Volume

ROOT = Path(__file__).resolve().parent.parent


def build_head(*, has_motion: bool = True) -> Volume:
    """Return a 256×256×50 head CT. If `has_motion` is true, six of its 12.5 slabs are motion-corrupted."""
    rng, z_positions_mm = np.random.default_rng(0), np.arange(50) * 2.5 - 62
    head = generate_head(z_positions_mm, [], rng) + sample_scanner_noise(rng, (50, 256, 256), 2)
    rotations = sample_motion(z_positions_mm, rng, moving_fraction=1).rotations
    moving_rotations = [rotations[index] for index in (1, 3, 4, 6, 8, 9) if has_motion]
    return build_volume(simulate_acquisition(head, 1.0, z_positions_mm, Motion(1, moving_rotations)), 2.5)


def upsample_volume(volume: Volume) -> Volume:
    voxels = F.interpolate(torch.from_numpy(volume.voxels).float()[None, None], (128, 512, 512), mode="trilinear")
    return Volume(voxels[0, 0].short().numpy(), np.diag([0.5, 0.5, 125 / 128, 1]), "CT")


def measure_median_seconds(function: Callable[[], object], repeat_count: int) -> float:
    durations = []
    for _ in range(repeat_count):
        start = time.perf_counter()
        function()
        if torch.cuda.is_available():
            torch.cuda.synchronize()
        durations.append(time.perf_counter() - start)
    return statistics.median(durations)


def time_correct_command(volume: Volume, repeat_count: int, *options: str) -> float:
    # Imported here so that the GPU benchmark does not require the image file libraries.
    from imaging.files import write_volume

    with tempfile.TemporaryDirectory() as directory:
        input_path, output_path = Path(directory, "in.nii.gz"), Path(directory, "out.nii.gz")
        write_volume(volume, input_path)
        command = [
            sys.executable,
            str(ROOT / "manage.py"),
            "correct",
            str(input_path),
            str(output_path),
            "--device=cpu",
        ]
        command += options
        environment = os.environ | {"READERSTUDY_HOME": directory}
        return measure_median_seconds(
            lambda: subprocess.run(command, check=True, capture_output=True, env=environment), repeat_count
        )


def build_paper_denoiser_call(
    model: torch.nn.Module, volume: Volume, device: torch.device
) -> Callable[[], torch.Tensor]:
    """Return a function that runs the denoiser once on a central stack of `volume` and returns HU."""
    corrupted_stack = equalise_histogram(torch.from_numpy(volume.voxels[15 : 15 + TILE_SIZE]).float().to(device))[
        None, None
    ]
    sigma = torch.tensor([0.5], device=device)
    noisy_stack = corrupted_stack + sigma * torch.randn_like(corrupted_stack)
    return lambda: invert_equalisation(
        EDM.denoise(partial(model.get_submodule("network"), corrupted_stack), noisy_stack, sigma)
    )


def benchmark_cpu(options: argparse.Namespace) -> None:
    volume = build_head()
    command_seconds = time_correct_command(volume, options.repeats)
    print(
        "The whole command on a still scan: "
        f"{time_correct_command(build_head(has_motion=False), options.repeats):.1f} s"
    )
    evaluation_count = (2 * PaperModel.default_steps - 1) * len(build_overlapping_tiles(50, TILE_SIZE))
    evaluation_seconds = measure_median_seconds(
        build_paper_denoiser_call(PaperModel(64), volume, torch.device("cpu")), options.evaluations
    )
    print(f"{torch.get_num_threads()} threads. The whole command on 256×256×50: {command_seconds:.1f} s")
    print(
        f"paper: {evaluation_seconds:.1f} s an evaluation, × {evaluation_count} = "
        f"{evaluation_seconds * evaluation_count:.0f} s"
    )
    print(f"Ratio: {evaluation_seconds * evaluation_count / command_seconds:,.0f}×")


def benchmark_memory(options: argparse.Namespace) -> None:
    elapsed_seconds = time_correct_command(upsample_volume(build_head()), 1)
    peak_gb = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * 1024 / 1e9
    print(f"The whole command on 512×512×128: {elapsed_seconds:.1f} s, at most {peak_gb:.2f} GB")


def create_random_paper_model() -> PaperModel:
    """Return a model whose output depends on every layer. A new model's output layers are zero."""
    model = PaperModel(PaperModel.default_width)
    for module in model.modules():
        if isinstance(module, torch.nn.Conv3d | torch.nn.Linear):
            module.reset_parameters()
    return model


def benchmark_gpu(options: argparse.Namespace) -> None:
    device, volume = select_device("cuda"), build_head()
    corrector = load_corrector(BUNDLED_MODEL_PATHS["ct"], "cuda")
    print(torch.cuda.get_device_name(device))
    for test_volume in (volume, upsample_volume(volume)):
        corrector.correct_volume(test_volume)
        print(
            f"default, {test_volume.voxels.shape}: "
            f"{measure_median_seconds(partial(corrector.correct_volume, test_volume), 5):.3f} s"
        )
    model = (load_model(options.paper_model)[0] if options.paper_model else create_random_paper_model()).to(device)
    evaluate = build_paper_denoiser_call(model, volume, device)
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False), sdpa_kernel(SDPBackend.MATH):
        baseline_output, baseline_seconds = evaluate(), measure_median_seconds(evaluate, 5)
    model.optimize_for_gpu()
    with use_mixed_precision(device):
        tuned_output, tuned_seconds = evaluate(), measure_median_seconds(evaluate, 5)
    difference = (tuned_output - baseline_output).abs()[(baseline_output >= 0) & (baseline_output <= 100)]
    print(f"paper, one evaluation: plain {baseline_seconds:.3f} s, tuned {tuned_seconds:.3f} s")
    print(
        f"Ratio: {baseline_seconds / tuned_seconds:.1f}×. Soft tissue differs by {difference.mean():.2f} HU on average"
    )


if __name__ == "__main__":
    benchmarks = {"cpu": benchmark_cpu, "memory": benchmark_memory, "gpu": benchmark_gpu}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("benchmark", choices=benchmarks)
    parser.add_argument("--evaluations", type=int, default=3, help="how many of the paper preset's to time on the CPU")
    parser.add_argument("--repeats", type=int, default=3, help="of the command, of which the median is taken")
    parser.add_argument("--paper-model", type=Path, help="trained weights for the GPU comparison (default: random)")
    arguments = parser.parse_args()
    with torch.inference_mode():
        benchmarks[arguments.benchmark](arguments)
