"""MAP estimation of the motion-free volume from the scan and its motion, by conjugate gradients."""

from torch import Tensor

from correction.engine.core.shapes import SIZE, blur_slices
from correction.engine.core.solver import solve_conjugate_gradients
from correction.engine.ct.physics.images import CLIP_LEVEL, compute_gradient_magnitude
from correction.engine.ct.physics.slabs import CONTEXT
from correction.engine.simulation.ct.scanner import Discretization, Scanner

GRID = Discretization(size=SIZE, pixel_mm=1.0, view_count=128, context=CONTEXT, rank=2)
# The prior's mean is the estimate. It is smooth in soft tissue, with high variance at edges to avoid ringing.
SOFT_TISSUE_STD_HU, SOFT_TISSUE_CORRELATION_MM, EDGE_STD_MM = 15.0, 1.2, 0.2
# The scan's noise, and the operator's error as a displacement of the scan's edges.
NOISE_HU, MODEL_ERROR_MM = 4.0, 0.1


def solve_blocks(
    scanner: Scanner, scans: Tensor, is_measured: Tensor, windows: Tensor, is_free: Tensor, iteration_count: int
) -> Tensor:
    """Return the update to `windows`, the estimate of each block of `scans` with its context, in HU + 1000.

    is_measured: (blocks, slices) false for padding. is_free: (blocks, slices + 2·CONTEXT) true in moved slices.
    """
    edge_variance = (EDGE_STD_MM * blur_slices(compute_gradient_magnitude(windows), 1)).square()
    predicted_scans = scanner.forward(windows)
    variance = (MODEL_ERROR_MM * blur_slices(compute_gradient_magnitude(scans), 1.5)).square() + NOISE_HU**2
    precision = ((scans > CLIP_LEVEL) | (predicted_scans > 0)) * is_measured[..., None, None] / variance

    def apply_covariance(images: Tensor) -> Tensor:
        smoothed_images = blur_slices(images, SOFT_TISSUE_CORRELATION_MM).mul_(SOFT_TISSUE_STD_HU**2)
        return smoothed_images.addcmul_(edge_variance, images).mul_(is_free[..., None, None])

    return solve_conjugate_gradients(
        apply_covariance,
        lambda images: scanner.adjoint(precision * scanner.forward(images)),
        scanner.adjoint(precision * (scans - predicted_scans)),
        iteration_count,
    )
