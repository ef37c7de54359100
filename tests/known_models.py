"""Models whose effect on findings is known. Each takes the `CaseTrials` and one of its inputs, and returns a Volume."""

import numpy as np
from scipy import ndimage

SPOT_COUNT, SPOT_RADIUS_MM, SPOT_CONTRAST = 3, 3, 30


def copy_input(trials, image):
    return image.volume


def build_filter(filter_values):
    return lambda trials, image: trials.anatomy.build_volume(filter_values(trials.anatomy.read_values(image.volume)))


def build_blur(sigma_pixels):
    return build_filter(lambda values: ndimage.gaussian_filter(values, sigma_pixels, axes=(1, 2)))


def build_median_filter(size):
    return build_filter(lambda values: ndimage.median_filter(values, size, axes=(1, 2)))


def paint_spots(trials, image):
    anatomy = trials.anatomy
    values = anatomy.read_values(image.volume).copy()
    grid = np.ogrid[tuple(map(slice, values.shape))]
    for centre in np.random.default_rng(0).choice(np.argwhere(anatomy.interior_mask), SPOT_COUNT):
        squared_mm = sum(
            ((axis - index) * mm) ** 2 for axis, index, mm in zip(grid, centre, anatomy.spacing, strict=True)
        )
        values[squared_mm <= SPOT_RADIUS_MM**2] += SPOT_CONTRAST
    return anatomy.build_volume(values)


def return_truth(trials, image):
    """Return the clean scan, with the findings that `image` has."""
    anatomy = trials.anatomy
    for trial in (trials.clean, *trials.degraded):
        if trial.planted and trial.planted.image is image:
            return anatomy.build_volume(anatomy.values + trial.planted.added_values)
    return anatomy.source


def halve_degradation(trials, image):
    read_values = trials.anatomy.read_values
    return trials.anatomy.build_volume((read_values(image.volume) + read_values(return_truth(trials, image))) / 2)
