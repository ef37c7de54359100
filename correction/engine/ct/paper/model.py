"""The `paper` preset: the published 3D diffusion model, which processes stacks of slices."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import torch
from torch import Tensor

from correction.engine.core.devices import use_mixed_precision
from correction.engine.core.edm import Edm, SeededNoise
from correction.engine.core.intensity import equalise_histogram, invert_equalisation
from correction.engine.core.model import CtModel, SamplingOptions
from correction.engine.core.optimizers import ADAM_BETAS, create_muon_and_adam
from correction.engine.core.tiling import blend_tiles, build_overlapping_tiles
from correction.engine.core.working import CorrectedSlices, WorkingStack
from correction.engine.ct.paper.network import UNet3d
from correction.engine.simulation.ct.pairs import CtPair
from readerstudy.common.errors import InputError

EDM = Edm()
TILE_SIZE = 20
CROP_SIZE = 128
CROP_SIDES = (16, 32, 64, CROP_SIZE)
# The settings below apply to models with a `crop`.
# A short run draws too few of the high noise levels, at which the sampler sets a crop's mean intensity.
CROP_TRAINING_EDM = replace(EDM, p_mean=-1.0, p_std=1.4)
# The group size at the published width. A group of one channel would remove a crop's mean intensity.
CROP_MIN_GROUP_SIZE = 8
# Most random crops hold air or bone, so this fraction is drawn again until the centre is soft tissue.
SOFT_TISSUE_CROP_FRACTION, MAX_CROP_ATTEMPTS = 0.92, 30
MIN_SOFT_TISSUE_LEVEL, MAX_SOFT_TISSUE_LEVEL = equalise_histogram(torch.tensor([0.0, 80.0], device="cpu")).tolist()
# Adam moves each of the stem's 686 weights per channel by about the learning rate, which adds up to noise.
STEM_LEARNING_RATE_FACTOR = 0.05


class PaperModel(CtModel):
    """crop: the slice count and side of the crops to train on and to correct in.

    If `crop` is None, the model trains on crops of 20×128×128 and corrects stacks of 20 whole slices, as published.
    """

    default_width = 64
    default_steps = 50
    learning_rate = 1e-4
    batch_size = 2

    def __init__(self, width: int, crop: Sequence[int] | None = None) -> None:
        super().__init__(width)
        self.crop_slice_count, self.crop_side = map(int, crop or (TILE_SIZE, CROP_SIZE))
        if self.crop_side not in CROP_SIDES or not 2 <= self.crop_slice_count <= TILE_SIZE:
            raise InputError(
                f"A crop has 2 to {TILE_SIZE} slices and a side in {CROP_SIDES}, "
                f"not {self.crop_slice_count} slices and a side of {self.crop_side}."
            )
        self.corrects_crops = bool(crop)
        self.network = UNet3d(width, CROP_MIN_GROUP_SIZE if crop else 1)
        if self.corrects_crops:  # Muon requires this layout.
            self.network.to(memory_format=torch.channels_last_3d)  # type: ignore[call-overload]

    def prepare_example(self, pair: CtPair, rng: np.random.Generator) -> CtPair:
        return pair

    def build_pool_entry(self, group: Sequence[CtPair], device: torch.device) -> Tensor:
        """Return the equalised corrupted and motion-free scans, as (2, slices, rows, columns)."""
        (pair,) = group
        return equalise_histogram(torch.stack([pair.motion_corrupted, pair.motion_free]).to(device).float())

    def sample_batch(self, pool: Sequence[Tensor], batch_size: int, rng: np.random.Generator) -> dict[str, Tensor]:
        pairs = [pool[index] for index in rng.integers(len(pool), size=batch_size)]
        slice_count = min(self.crop_slice_count, *(pair.shape[1] for pair in pairs))
        shape = np.array([slice_count, self.crop_side, self.crop_side])
        crops = []
        for pair in pairs:
            requires_soft_tissue = self.corrects_crops and rng.random() < SOFT_TISSUE_CROP_FRACTION
            for _ in range(MAX_CROP_ATTEMPTS):
                start = rng.integers(np.array(pair.shape[1:]) - shape + 1)
                crop = pair[(slice(None), *map(slice, start, start + shape))]
                if not requires_soft_tissue or MIN_SOFT_TISSUE_LEVEL < crop[(1, *shape // 2)] < MAX_SOFT_TISSUE_LEVEL:
                    break
            crops.append(crop.flip(3) if rng.random() < 0.5 else crop)
        motion_corrupted, motion_free = torch.stack(crops).chunk(2, dim=1)
        return {"motion_corrupted": motion_corrupted, "motion_free": motion_free}

    def forward(self, batch: dict[str, Tensor]) -> dict[str, Tensor]:
        edm = CROP_TRAINING_EDM if self.corrects_crops else EDM
        # On a CPU, bfloat16 3D convolutions can return incorrect gradients for stacks with few slices.
        with torch.autocast("cpu", enabled=False):
            return {"edm": edm.compute_loss(partial(self.network, batch["motion_corrupted"]), batch["motion_free"])}

    def create_optimizers(self, learning_rate: float) -> list[torch.optim.Optimizer]:
        if not self.corrects_crops:
            return [torch.optim.Adam(self.parameters(), learning_rate, ADAM_BETAS)]
        layers = dict(self.network.named_children())
        stem = layers.pop("stem")
        return [
            *create_muon_and_adam(torch.nn.ModuleDict(layers), learning_rate),
            torch.optim.Adam(stem.parameters(), learning_rate * STEM_LEARNING_RATE_FACTOR, ADAM_BETAS),
        ]

    def get_tile_size(self, device: torch.device) -> int:
        return self.crop_slice_count

    def optimize_for_gpu(self) -> None:
        self.network.to(memory_format=torch.channels_last_3d)  # type: ignore[call-overload]
        self.network.compile()

    def correct_slices(self, stack: WorkingStack, sampling: SamplingOptions) -> Iterator[CorrectedSlices]:
        # Split thin slices into interleaved substacks, each with the slice spacing used in training.
        substack_count = min(stack.stride, len(stack))
        for substack_index in range(substack_count):
            substack_indices = np.arange(substack_index, len(stack), stack.stride)
            tiles = [
                substack_indices[offsets]
                for offsets in build_overlapping_tiles(len(substack_indices), sampling.tile_size)
            ]
            progress_range = (substack_index / substack_count, (substack_index + 1) / substack_count)
            for indices, corrected_levels in blend_tiles(
                tiles, partial(self._sample_tile, stack, sampling, tiles, progress_range)
            ):
                yield CorrectedSlices(indices, stack.read_slices(indices), invert_equalisation(corrected_levels))

    def _sample_tile(
        self,
        stack: WorkingStack,
        sampling: SamplingOptions,
        tiles: list[np.ndarray],
        progress_range: tuple[float, float],
        tile_index: int,
    ) -> Tensor:
        indices = tiles[tile_index]

        def report_step(step: int) -> None:
            sampling.progress(
                progress_range[0]
                + (progress_range[1] - progress_range[0]) * (tile_index + step / sampling.steps) / len(tiles)
            )

        return self.sample_levels(
            stack.read_slices(indices), sampling.seed, int(indices[0]), sampling.steps, report_step
        )

    def sample_levels(
        self, hu: Tensor, seed: int, stack_id: int, step_count: int, on_step: Callable[[int], None] | None = None
    ) -> Tensor:
        """Return a motion-free sample, on the equalised scale, for the corrupted (slices, side, side) stack `hu`."""
        slice_count, side = len(hu), self.crop_side if self.corrects_crops else hu.shape[1]
        grid_size = hu.shape[1] // side
        crops = hu.reshape(slice_count, grid_size, side, grid_size, side).permute(1, 3, 0, 2, 4)
        samples = self.sample_crops(crops.flatten(0, 1), seed, stack_id, step_count, on_step)
        return samples.view(crops.shape).permute(2, 0, 3, 1, 4).reshape(hu.shape)

    def sample_crops(
        self, hu: Tensor, seed: int, stack_id: int, step_count: int, on_step: Callable[[int], None] | None = None
    ) -> Tensor:
        """Return a sample, on the equalised scale, for each of the (crops, slices, rows, columns) crops `hu`."""
        condition = equalise_histogram(hu)[:, None]
        sample_ids = range(stack_id * len(condition), (stack_id + 1) * len(condition))
        noise = SeededNoise(seed, sample_ids, condition.shape[1:], hu.device)
        with use_mixed_precision(hu.device):
            return EDM.generate_samples(partial(self.network, condition), noise, step_count, on_step)[:, 0]
