"""Window presets, and rendering of slices as PNG."""

import io
from collections.abc import Sequence

import numpy as np

from imaging.modalities import BRAIN_WINDOW, AcquiredWindow, PercentileWindow, Window, WindowPreset, get_modality
from imaging.volume import Volume

VOXEL_SAMPLE_SIZE = 10**6


def compute_windows(presets: Sequence[WindowPreset], volume: Volume) -> tuple[Window, ...]:
    """Return the window of each of `presets` for `volume`."""
    percentile_presets = [preset for preset in presets if isinstance(preset, PercentileWindow)]
    computed_windows = _compute_percentile_windows(percentile_presets, volume) if percentile_presets else {}

    def resolve_preset(preset: WindowPreset) -> Window:
        if isinstance(preset, AcquiredWindow):
            return Window(preset.name, float(volume.fields["WindowCenter"]), float(volume.fields["WindowWidth"]))
        return preset if isinstance(preset, Window) else computed_windows[preset]

    return tuple(map(resolve_preset, presets))


def compute_window_presets(volume: Volume) -> tuple[Window, ...]:
    """Return the windows of the presets of `volume.modality`, default first."""
    return compute_windows(get_modality(volume.modality).window_presets, volume)


def _compute_percentile_windows(presets: Sequence[PercentileWindow], volume: Volume) -> dict[PercentileWindow, Window]:
    stride = max(1, round((volume.voxels.size / VOXEL_SAMPLE_SIZE) ** 0.5))
    sample = volume.voxels[:, ::stride, ::stride]
    # Exclude exact zeros: they are masks and padding, and can be the majority of voxels.
    percentiles = [(preset.low, preset.high) for preset in presets]
    ranges = np.percentile(sample[sample != 0] if sample.any() else [0], percentiles)
    ranges[:, 0] = ranges[:, 0].clip(max=0)
    return {
        preset: Window(preset.name, float(low + high) / 2, float(high - low) or 1.0)
        for preset, (low, high) in zip(presets, ranges, strict=True)
    }


def render_slice_png(
    pixels: np.ndarray,
    window: Window = BRAIN_WINDOW,
    *,
    spacing: tuple[float, float] = (1, 1),
    max_side_pixels: int | None = None,
) -> bytes:
    """Return `pixels` (rows, columns) as a greyscale PNG with square pixels. `spacing` is (row, column) in mm."""
    from PIL import Image

    levels = ((pixels.astype(np.float32) - window.center) / window.width + 0.5).clip(0, 1)
    height, width = np.multiply(pixels.shape, spacing)
    scale = max_side_pixels / max(height, width) if max_side_pixels else 1 / min(spacing)
    image = Image.fromarray(np.rint(255 * levels).astype(np.uint8))
    image = image.resize((max(1, round(width * scale)), max(1, round(height * scale))), Image.Resampling.BILINEAR)
    buffer = io.BytesIO()
    image.save(buffer, "PNG", compress_level=1)
    return buffer.getvalue()
