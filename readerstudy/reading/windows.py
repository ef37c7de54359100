"""Display windows (center and width) of a series."""

from imaging.modalities import Window
from imaging.rendering import compute_windows
from readerstudy.core import storage
from readerstudy.models import Series


def get_series_windows(series: Series) -> tuple[Window, ...]:
    """Return the windows of `series`, default first. After launch, a case's arms share them to preserve blinding."""
    presets = series.series_type.window_presets
    fixed_windows = tuple(preset for preset in presets if isinstance(preset, Window))
    if len(fixed_windows) == len(presets):
        return fixed_windows
    if series.display:
        return tuple(Window(*window) for window in series.display["windows"])
    return compute_windows(presets, storage.load_volume((series.made_from or series).image))
