"""Inference on whole volumes with a loaded model."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch

from correction.engine.core.axial import AxialView, validate_ct_volume
from correction.engine.core.devices import select_device, use_full_precision
from correction.engine.core.model import CtModel, SamplingOptions, TrainableModel
from correction.engine.core.model_card import MAX_STEPS, ModelCard
from correction.engine.core.mr_stack import MriStack
from correction.engine.core.outcomes import SlabOutcome, merge_still_slabs
from correction.engine.core.tiling import retry_with_smaller_tiles
from correction.engine.core.working import WorkingStack
from correction.engine.loading.serialization import load_model
from correction.engine.mri.model import MriModel
from imaging.values import cast_voxels
from imaging.volume import Volume
from readerstudy.common.errors import InputError


@dataclass(frozen=True)
class CorrectionResult:
    """slabs: in the order of `SlabOutcome.first_slice`; empty for a model that estimates no motion.

    batch_size: the batch size used. is_batch_reduced: whether a GPU out-of-memory error lowered it.
    """

    volume: Volume
    slabs: list[SlabOutcome]
    batch_size: int
    is_batch_reduced: bool


@dataclass(frozen=True)
class Corrector:
    model: TrainableModel
    card: ModelCard
    device: torch.device

    def correct_volume(self, volume: Volume, **settings: Any) -> Volume:
        """Call `run_correction` with `settings`, and return only the corrected volume."""
        return self.run_correction(volume, **settings).volume

    @torch.inference_mode()
    @use_full_precision()
    def run_correction(
        self,
        volume: Volume,
        *,
        seed: int = 0,
        steps: int | None = None,
        progress: Callable[[float], None] | None = None,
        tile: int | None = None,
        guidance: float = 1.0,
    ) -> CorrectionResult:
        """Correct `volume`. The corrected volume has the same grid and dtype.

        progress: called often with the completed fraction; may raise to cancel. tile: the number of slices per batch.
        """
        if guidance != 1 and not self.model.supports_guidance:
            raise InputError(f"Only SANA-I2I models take a guidance scale, and {self.card.name} is not one.")
        steps = self.card.default_steps if steps is None else steps
        if not 1 <= steps <= MAX_STEPS:
            raise InputError(f"Steps must be from 1 to {MAX_STEPS}, not {steps}.")
        if seed < 0:
            raise InputError(f"The seed must be 0 or more, not {seed}.")
        report_progress = progress or (lambda fraction: None)

        requested_tile_size = tile or self.model.get_tile_size(self.device)

        def run_with_tile(tile: int) -> CorrectionResult:
            slabs: list[SlabOutcome] = []
            corrected_volume = self._apply_model(
                volume, SamplingOptions(seed, steps, tile, report_progress, guidance, slabs.append)
            )
            outcomes = merge_still_slabs(sorted(slabs, key=lambda slab: slab.first_slice))
            return CorrectionResult(corrected_volume, outcomes, tile, tile < requested_tile_size)

        result = retry_with_smaller_tiles(run_with_tile, requested_tile_size)
        report_progress(1.0)
        return result

    def _apply_model(self, volume: Volume, sampling: SamplingOptions) -> Volume:
        if isinstance(self.model, MriModel):
            mri_stack = MriStack(volume)
            sampling = replace(sampling, acquisition=mri_stack.get_acquisition())
            return mri_stack.replace_slices(
                self.model.correct_slices(mri_stack.to_normalized_tensor().to(self.device), sampling)
            )
        assert isinstance(self.model, CtModel)
        validate_ct_volume(volume)
        axial_view = AxialView(volume)
        stack, voxels = WorkingStack(axial_view.volume, self.device), axial_view.volume.voxels.copy(order="K")
        for corrected_slices in self.model.correct_slices(stack, sampling):
            voxels[corrected_slices.indices] = cast_voxels(stack.to_native(corrected_slices), voxels.dtype)
        return axial_view.restore_orientation(voxels)


def load_corrector(path: str | Path, device: str | None = None) -> Corrector:
    """Load the model at `path` onto `device`, which defaults to the GPU if one is available."""
    selected_device = select_device(device)
    model, card = load_model(path)
    model.to(selected_device).eval()
    if selected_device.type == "cuda":
        model.optimize_for_gpu()
    return Corrector(model, card, selected_device)
