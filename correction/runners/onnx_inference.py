"""Applying an ONNX network to a volume with onnxruntime: scaling, resampling and tiling."""

import math
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime

from correction.runners.base import ProgressCallback
from correction.runners.onnx_settings import OnnxSettings
from imaging.resample import resample_axis
from imaging.values import check_voxel_count
from readerstudy.common.errors import InputError

CUDA_PROVIDER = "CUDAExecutionProvider"
FATAL_LOG_SEVERITY = 4
MAX_ERROR_LENGTH = 500
EXPECTED_INPUT = "one float32 input of shape N×1×H×W or N×1×D×H×W"


def _select_providers(device: str | None) -> list[Any]:
    device_type, _, index = (device or "").partition(":")
    if device_type not in ("", "cpu", "cuda") or not (index or "0").isdecimal():
        raise InputError(f"Unknown device {device!r}: use cpu, cuda or cuda:N.")
    if device_type == "cpu" or CUDA_PROVIDER not in onnxruntime.get_available_providers():
        return ["CPUExecutionProvider"]
    onnxruntime.preload_dlls()
    # TF32 has a 10-bit mantissa, which cannot resolve single Hounsfield units.
    return [(CUDA_PROVIDER, {"device_id": int(index or 0), "use_tf32": 0}), "CPUExecutionProvider"]


class OnnxNetwork:
    """An inference session. fixed_shape: (D, H, W), with None for a free size; D is 1 for a slice network."""

    def __init__(self, path: Path, settings: OnnxSettings, device: str | None) -> None:
        options, providers = onnxruntime.SessionOptions(), _select_providers(device)
        options.log_severity_level = FATAL_LOG_SEVERITY
        # Spinning threads are several times slower when other processes compete for cores.
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        try:
            self.session = onnxruntime.InferenceSession(path, options, providers)
        except Exception as error:  # onnxruntime's exceptions have no common base class.
            cause = str(error).replace(str(path), "the file")[:MAX_ERROR_LENGTH]
            raise InputError(f"onnxruntime cannot load the network: {cause}") from error
        self.device = "cuda" if CUDA_PROVIDER in self.session.get_providers() else "cpu"
        if device and not device.startswith(self.device):
            raise InputError(f"Device {device} is not available to onnxruntime: use cpu, or install onnxruntime-gpu.")
        inputs = self.session.get_inputs()
        shape = (
            [length if isinstance(length, int) and length > 0 else None for length in inputs[0].shape] if inputs else []
        )
        if (
            len(inputs) != 1
            or inputs[0].type != "tensor(float)"
            or len(shape) not in (4, 5)
            or shape[1] not in (1, None)
        ):
            description = "; ".join(f"{entry.type} {'×'.join(map(str, entry.shape))}" for entry in inputs)
            raise InputError(f"The network must have {EXPECTED_INPUT}, and has: {description[:200] or 'none'}.")
        self.settings, self.input_name, self.batch_size = settings, inputs[0].name, shape[0] or 1
        self.is_volumetric = len(shape) == 5
        self.fixed_shape = shape[2:] if self.is_volumetric else [1, *shape[2:]]
        self._check_settings()

    def _check_settings(self) -> None:
        tile, axis_count = self.settings.tile, 3 if self.is_volumetric else 2
        if tile and len(tile) != axis_count:
            raise InputError(f"The ONNX setting tile needs {axis_count} sizes for this network, and has {len(tile)}.")
        for length, fixed_length in zip(tile or [], self.fixed_shape[-axis_count:], strict=False):
            if fixed_length not in (None, length):
                raise InputError(f"The ONNX setting tile has {length}, where the network's size is {fixed_length}.")
        if not self.is_volumetric and len(self.settings.spacing_mm or []) == 3:
            raise InputError("The ONNX setting spacing_mm needs 2 sizes for a network that takes slices, and has 3.")

    def get_provenance(self) -> dict[str, Any]:
        versions = {"onnxruntime": onnxruntime.__version__}
        return {"onnx_settings": self.settings.to_dict(), "device": self.device, "versions": versions}

    def process_voxels(self, voxels: np.ndarray, spacing: tuple[float, ...], progress: ProgressCallback) -> np.ndarray:
        """Return the float32 output for `voxels`, in their unit and on their grid.

        If the input is clipped or resampled, the network's change is added to `voxels`, so that neither step loses
        values or resolution.
        """
        values = voxels.astype(np.float32)
        offset, scale, limits = _compute_scaling(values, self.settings)
        clipped_values = values.clip(limits[0], limits[1]) if limits else values
        network_values = _resize_voxels(clipped_values, _compute_network_shape(values.shape, spacing, self.settings))
        output = self._run_tiles((network_values - offset) / scale, progress)
        output *= scale
        output += offset
        if network_values is not values:
            output -= network_values
            return values + _resize_voxels(output, values.shape)
        return output

    def _compute_tile_shape(self, shape: tuple[int, ...]) -> list[int]:
        requested_shape = [*[None] * 3, *(self.settings.tile or [])][-3:]
        multiple = self.settings.size_multiple
        return [
            fixed_length or math.ceil(min(requested_length or length, length) / multiple) * multiple
            for fixed_length, requested_length, length in zip(self.fixed_shape, requested_shape, shape, strict=True)
        ]

    def _run_tiles(self, values: np.ndarray, progress: ProgressCallback) -> np.ndarray:
        tile_shape = self._compute_tile_shape(values.shape)
        check_voxel_count((self.batch_size, *tile_shape))
        axis_tiles = [
            _plan_axis_tiles(length, tile_length, self.settings.overlap)
            for length, tile_length in zip(values.shape, tile_shape, strict=True)
        ]
        tiles, output = list(product(*axis_tiles)), np.zeros_like(values)
        for start in range(0, len(tiles), self.batch_size):
            progress(start / len(tiles))
            batch_tiles = tiles[start : start + self.batch_size]
            batch = np.zeros((self.batch_size, *tile_shape), np.float32)
            for batch_index, tile in enumerate(batch_tiles):
                block = values[tuple(span for span, _ in tile)]
                batch[batch_index] = np.pad(
                    block, [(0, count) for count in np.subtract(tile_shape, block.shape)], "edge"
                )
            for tile, block in zip(batch_tiles, self._run_batch(batch), strict=False):
                weights = math.prod(np.ix_(*(axis_weights for _, axis_weights in tile)))
                output[tuple(span for span, _ in tile)] += block[tuple(map(slice, np.shape(weights)))] * weights
        progress(1)
        return output

    def _run_batch(self, batch: np.ndarray) -> np.ndarray:
        network_input = batch[:, None] if self.is_volumetric else batch
        input_size = "×".join(map(str, network_input.shape))
        hint = "If it needs certain sizes or less memory, set size_multiple or tile."
        try:
            output = np.asarray(self.session.run(None, {self.input_name: network_input})[0], np.float32)
        except Exception as error:  # onnxruntime's exceptions have no common base class.
            raise InputError(
                f"The network failed on an input of {input_size}. {hint} {str(error)[:MAX_ERROR_LENGTH]}"
            ) from error
        if output.shape != network_input.shape:
            raise InputError(
                f"The output is on another grid: the network returned {'×'.join(map(str, output.shape))} for an input "
                f"of {input_size}. {hint}"
            )
        return output.reshape(batch.shape)


def _compute_scaling(values: np.ndarray, settings: OnnxSettings) -> tuple[float, float, list[float] | None]:
    """Return the offset and scale from network values to scan values, and the scan values to clip to, if any."""
    if settings.standardize:
        return float(values.mean(dtype=float)), float(values.std()) or 1.0, None
    limits = (
        np.percentile(values, settings.input_percentiles).tolist()
        if settings.input_percentiles
        else settings.input_range
    )
    if not limits:
        return 0.0, 1.0, None
    network_low, network_high = settings.network_range or (0, 1)
    scale = (limits[1] - limits[0]) / (network_high - network_low) or 1.0
    return limits[0] - network_low * scale, scale, limits


def _compute_network_shape(
    shape: tuple[int, ...], spacing: tuple[float, ...], settings: OnnxSettings
) -> tuple[int, ...]:
    network_spacing = [spacing[0], *(settings.spacing_mm or spacing)][-3:]
    network_shape = tuple(np.maximum(np.rint(np.multiply(shape, spacing) / network_spacing), 1).astype(int).tolist())
    check_voxel_count(network_shape)
    return network_shape


def _resize_voxels(values: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """Return `values` resampled to `shape` over the same extent, or the same array if it has that shape."""
    for axis, (length, new_length) in enumerate(zip(values.shape, shape, strict=True)):
        if length != new_length:
            step = length / new_length
            targets = ((np.arange(new_length) + 0.5) * step - 0.5).clip(0, length - 1)
            values = resample_axis(values, np.arange(length, dtype=float), targets, width=step, axis=axis, fill=0)
    return values


def _plan_axis_tiles(length: int, tile_length: int, overlap: float) -> list[tuple[slice, np.ndarray]]:
    """Return the span and blending weights of each tile along one axis. The weights sum to 1 at every index.

    The outer quarter of an overlap has no weight, because the network's own padding affects it.
    """
    if length <= tile_length:
        return [(slice(0, length), np.ones(length, np.float32))]
    overlap_length = int(tile_length * overlap)
    tile_count = math.ceil((length - tile_length) / (tile_length - overlap_length)) + 1
    ramp = ((np.arange(tile_length) + 0.5 - overlap_length / 4) / max(overlap_length / 2, 0.5)).clip(0, 1)
    tiles, totals = [], np.zeros(length)
    for start in np.linspace(0, length - tile_length, tile_count).round().astype(int).tolist():
        span = slice(start, start + tile_length)
        weights = np.minimum(ramp if span.start > 0 else 1, ramp[::-1] if span.stop < length else 1)
        totals[span] += weights
        tiles.append((span, weights))
    return [(span, (weights / totals[span]).astype(np.float32)) for span, weights in tiles]
