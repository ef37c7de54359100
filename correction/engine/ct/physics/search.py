"""Multi-start search for each slab's initial trajectory.

The search compares projections of the scan with projections of the estimate. That needs no reconstruction, so a step
is 100 times cheaper than one in `fitting`. It matches the skull's outline; only `fitting` models the streaks.
"""

import math
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from correction.engine.core.shapes import SIZE, build_blur_matrix
from correction.engine.ct.physics.fitting import GRID, MeanSlabs
from correction.engine.ct.physics.images import downsample_images
from correction.engine.ct.physics.priors import build_knot_precision, compute_knot_penalty
from correction.engine.ct.physics.slabs import CONTEXT
from correction.engine.simulation.ct.radon import get_centred_axis, get_radon
from correction.engine.simulation.ct.trajectory import (
    NOMINAL_SOURCE_MM,
    ROTATION_RADIUS_MM,
    Trajectory,
    evaluate_spline_basis,
)

KNOT_COUNT = 5
START_ANGLE_COUNT = 3
STARTS_PER_ANGLE = 12
START_STD_MM = (2.5, 2.5, 0.0, 0.0, 0.0, 0.75)
# The index step between the views that are compared.
VIEW_STRIDE = 4
WRAPPED_VIEW_COUNT = 16
# In units of the filtered sinogram's root mean square.
RESIDUAL_SCALE = 0.15
RAY_WEIGHT = 0.15
HIGH_PASS_PIXELS = 4.0
HEADING_STEP = math.pi / 2 / GRID.view_count


@dataclass(frozen=True)
class Stage:
    """blur_pixels: the sigma along the detector. keep_count: the number of candidates retained per start angle."""

    blur_pixels: float
    detector_stride: int
    step_count: int
    keep_count: int


STAGES = (Stage(2.0, 2, 5, 3), Stage(0.5, 1, 6, 1))


def search_motion(slabs: MeanSlabs) -> list[Trajectory]:
    """Return the best trajectory for each candidate start angle."""
    device, window = slabs.scan.device, slabs.window
    axis = get_centred_axis(SIZE, device) / ROTATION_RADIUS_MM
    z_gradient = (window[:, CONTEXT + 1] - window[:, CONTEXT - 1]) / (2 * slabs.slice_spacing_mm[:, None, None])
    sinograms = _project_images(
        torch.stack([slabs.scan, window[:, CONTEXT], -z_gradient, -z_gradient * axis[:, None], z_gradient * axis], 1)
    )
    angles = find_start_angles(slabs)
    initial_knots = torch.randn(STARTS_PER_ANGLE // 2, KNOT_COUNT, 6, generator=torch.Generator().manual_seed(0))
    knots = (
        (torch.cat([initial_knots, -initial_knots]) * torch.tensor(START_STD_MM))
        .to(device)
        .expand(*angles.shape, -1, -1, -1)
    )
    for stage in STAGES:
        fitted_knots, losses = _fit_candidates(
            sinograms, knots.flatten(1, 2), angles.repeat_interleave(knots.shape[2], 1), stage
        )
        best_indices = losses.view(knots.shape[:3]).argsort(2)[..., : stage.keep_count, None, None]
        knots = fitted_knots.view(knots.shape).take_along_dim(best_indices, 2)
    return [
        Trajectory(candidate_knots[:, 0], start_angles, torch.ones_like(start_angles))
        for candidate_knots, start_angles in zip(knots.unbind(1), angles.unbind(1), strict=True)
    ]


def find_start_angles(slabs: MeanSlabs) -> Tensor:
    """Return (slabs, candidates) start angles in radians, in order of decreasing score.

    Streaks are parallel to the rays that were measured both first and last, which form a fan from the source's start
    position. Each position is scored by the energy of the residual's line integrals over its fan.
    """
    device = slabs.scan.device
    flatness = 1 / (1 + (slabs.compute_edge_strength() / 7.5).square())
    sinogram = _project_images(((slabs.scan - slabs.window[:, CONTEXT]) * flatness).clamp(-30, 30)[:, None])[:, 0]
    energy = (sinogram - _blur_detectors(sinogram, HIGH_PASS_PIXELS)).square()
    view_count = energy.shape[1]
    views = torch.arange(view_count, device=device)
    fan_views = ((_get_offsets_mm(device) / NOMINAL_SOURCE_MM).asin() / HEADING_STEP).round().long()
    scores = energy.gather(1, ((views[:, None] + fan_views) % view_count).expand_as(energy)).sum(2)
    distances = ((views[:, None] - views + view_count // 2) % view_count - view_count // 2).abs() * HEADING_STEP
    scores = scores @ (-(distances / 0.12).square().clamp(max=60) / 2).exp()
    peaks = []
    for _ in range(START_ANGLE_COUNT):
        peaks.append(scores.argmax(1))
        scores = scores * (distances[peaks[-1]].sin() > 0.35)
    return _get_headings(torch.stack([peaks[0], peaks[0] + view_count // 2, *peaks[1:]], dim=1))


def _get_headings(views: Tensor) -> Tensor:
    return (views + 0.5) * HEADING_STEP - math.pi / 4


def _get_offsets_mm(device: torch.device) -> Tensor:
    return get_centred_axis(GRID.size, device) * GRID.pixel_mm


def _blur_detectors(sinograms: Tensor, sigma: float) -> Tensor:
    return sinograms @ build_blur_matrix(sinograms.shape[-1], sigma, sinograms.device).T


def _project_images(images: Tensor) -> Tensor:
    """Project (slabs, channels, 256, 256) images to sinograms over 360°, with evenly spaced detectors."""
    radon = get_radon(GRID.size, GRID.view_count, images.device)
    views = torch.arange(2 * radon.view_count, device=images.device)[:, None]
    lookup = radon.get_table_coordinates(
        views // radon.view_count, radon.angles[views % radon.view_count], get_centred_axis(GRID.size, images.device)
    )
    table = radon.project(downsample_images(images, GRID.size))
    sinograms = F.grid_sample(table, lookup.expand(len(images), -1, -1, -1), align_corners=False)
    return torch.cat([sinograms, sinograms.flip(-1)], dim=2)


def _fit_candidates(sinograms: Tensor, knots: Tensor, angles: Tensor, stage: Stage) -> tuple[Tensor, Tensor]:
    """Refine knots (slabs, candidates, KNOT_COUNT, 6) by Gauss-Newton steps, and return them with their losses."""
    device, view_count = sinograms.device, sinograms.shape[2]
    filtered_sinograms = _blur_detectors(sinograms, stage.blur_pixels)
    filtered_sinograms = filtered_sinograms - _blur_detectors(filtered_sinograms, HIGH_PASS_PIXELS)
    filtered_sinograms /= (
        filtered_sinograms[:, 1:2].square().mean((2, 3), keepdim=True).sqrt().clamp(min=1) * RESIDUAL_SCALE
    )
    detectors = slice(8, -8, stage.detector_stride)
    measured_rays = filtered_sinograms[:, :1, : view_count // 2 : VIEW_STRIDE, detectors].flatten(2)
    table = F.pad(filtered_sinograms[:, 1:], (0, 0, WRAPPED_VIEW_COUNT, WRAPPED_VIEW_COUNT), mode="circular")
    heading_derivative, offset_derivative = torch.gradient(table[:, :1], dim=(2, 3))
    arc_mm_per_view = ROTATION_RADIUS_MM * HEADING_STEP
    table = torch.cat([table, offset_derivative / GRID.pixel_mm, heading_derivative / -arc_mm_per_view], dim=1)

    # The second half of the rays measures the same lines from the opposite side.
    views, offsets_mm = torch.broadcast_tensors(
        torch.arange(0, view_count, VIEW_STRIDE, device=device)[:, None], _get_offsets_mm(device)[detectors]
    )
    views, offsets_mm = views.flatten(), offsets_mm.where(views < view_count // 2, -offsets_mm).flatten()
    headings = _get_headings(views)
    sin, cos = headings.sin(), headings.cos()
    times = (headings - (offsets_mm / NOMINAL_SOURCE_MM).asin() - angles[..., None]) / (2 * math.pi) % 1
    basis_table = evaluate_spline_basis(torch.linspace(0, 1, 257, device=device), KNOT_COUNT)
    basis = basis_table[(times * 256).round().long()].mT.contiguous()
    ray_weight = RAY_WEIGHT * stage.detector_stride

    def compute_residual(knots: Tensor) -> tuple[Tensor, Tensor]:
        poses = knots.mT @ basis
        column = (offsets_mm + poses[:, :, 0] * sin - poses[:, :, 1] * cos) / (SIZE / 2)
        row = (views + 0.5 - view_count / 2 - poses[:, :, 5] / arc_mm_per_view) / (table.shape[2] / 2)
        values = F.grid_sample(table, torch.stack([column, row], dim=-1), align_corners=False).transpose(1, 2)
        rays = values[:, :, 0] + (values[:, :, 1:4] * poses[:, :, 2:5]).sum(2)
        return measured_rays - rays.unflatten(2, (2, -1)).mean(2), values

    for _ in range(stage.step_count):
        residual, values = compute_residual(knots)
        root_weights = (1 + residual.square()).rsqrt()
        _, *through_plane_derivatives, offset_derivative, z_rotation_derivative = values.unbind(2)
        pose_jacobian = torch.stack(
            [offset_derivative * sin, offset_derivative * -cos, *through_plane_derivatives, z_rotation_derivative],
            dim=2,
        )
        first_half_jacobian, second_half_jacobian = (
            pose_jacobian.unflatten(3, (2, -1)) * (root_weights / 2)[:, :, None, None]
        )[:, :, None].unbind(4)
        first_basis, second_basis = basis[:, :, :, None].chunk(2, dim=4)
        jacobian = (first_basis * first_half_jacobian).addcmul_(second_basis, second_half_jacobian).flatten(2, 3)
        precision = build_knot_precision(knots)
        gradient = (
            ray_weight * (jacobian @ (residual * root_weights)[..., None]) - precision @ knots.flatten(2)[..., None]
        )
        update = torch.linalg.solve_ex(ray_weight * (jacobian @ jacobian.mT) + precision, gradient)[0]
        knots = knots + update.reshape(knots.shape)
    return knots, ray_weight * compute_residual(knots)[0].square().log1p().sum(2) + compute_knot_penalty(knots)
