"""The linear operator from a motion-free volume to its scan under motion, with its adjoint and motion Jacobian.

The scanner is step-and-shoot and fan-beam, and reconstructs from a full rotation. Each ray is measured at its own time,
in the head's pose at that time. In-plane motion maps a ray to another ray of the static head, which is a look-up in a
table of line integrals. Through-plane motion mixes neighbouring slices; the mixing weights are factorised into a few
products of an image and a function of time, so that each needs one table.
"""

import math
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from correction.engine.simulation.ct.radon import OVERSAMPLING, get_centred_axis, get_radon
from correction.engine.simulation.ct.trajectory import (
    NOMINAL_SOURCE_MM,
    ROTATION_RADIUS_MM,
    Trajectory,
    evaluate_spline_basis,
)

# Radians between the central ray and the outermost one.
MAX_FAN_ANGLE = 0.42
MIXING_GRID_SIZE = 33
MIXING_TIME_KNOTS = 17


@dataclass(frozen=True)
class Discretization:
    """size: pixels across a slice. view_count: views per 90°.

    context: how many slices on each side a slice can be mixed with. rank: the number of factors of that mixing.
    """

    size: int
    pixel_mm: float
    view_count: int
    context: int = 3
    rank: int = 3


class Scanner:
    """The scans of a batch of slabs. Images are HU + 1000, so that air is zero.

    slice_spacing_mm: (slabs,) the distance between slices. blur_mm: (slabs,) the σ of the reconstruction kernel.
    """

    def __init__(self, grid: Discretization, trajectory: Trajectory, slice_spacing_mm: Tensor, blur_mm: Tensor) -> None:
        device = trajectory.knots.device
        self.grid, self.trajectory, self.slice_spacing_mm = grid, trajectory, slice_spacing_mm
        self.radon = get_radon(grid.size, grid.view_count, device)
        self.filters = self.radon.build_filter(blur_mm / grid.pixel_mm)
        self._trace_rays()
        self._factorize_mixing()

    def _trace_rays(self) -> None:
        """Set, for each (slab, view, detector), its coordinates in the table and its weight in the sinogram."""
        radon, trajectory, step = self.radon, self.trajectory, self.radon.angle_step
        device, margin = trajectory.knots.device, math.ceil(MAX_FAN_ANGLE / step) + 1
        first_view = ((trajectory.start_angle + math.pi / 4) / step).floor().long() - margin
        views = first_view[:, None] + torch.arange(4 * radon.view_count + 2 * margin + 1, device=device)
        self.view_times = ((views + 0.5) * step - math.pi / 4 - trajectory.start_angle[:, None]) / (2 * math.pi)
        self.sinogram_rows = views % (2 * radon.view_count)
        detector_sign = 1 - 2 * (views // (2 * radon.view_count) % 2)
        self.headings = (self.sinogram_rows + 0.5) * step - math.pi / 4
        angles = radon.angles[views % radon.view_count][..., None]
        self.detector_mm = angles.cos() * self.grid.pixel_mm
        offsets_mm = get_centred_axis(radon.detector_count, device) * self.detector_mm
        self.fan_sines = offsets_mm * (detector_sign[..., None] / NOMINAL_SOURCE_MM)
        fan_angles = (self.fan_sines * trajectory.fan[:, None, None]).clamp_(-1, 1).asin_()
        delay_views = fan_angles.clamp_(-MAX_FAN_ANGLE, MAX_FAN_ANGLE) / -step

        self.basis = evaluate_spline_basis(self.view_times, trajectory.knots.shape[1])
        poses = self.basis @ trajectory.knots
        self.pose_steps = torch.gradient(poses, dim=1)[0]
        normals = torch.stack([-self.headings.sin(), self.headings.cos()], dim=-1)
        shift, shift_step = (
            (pose_values[..., :2] * normals).sum(-1, keepdim=True) for pose_values in (poses, self.pose_steps)
        )
        head_angles = angles - torch.addcmul(poses[..., 5:], self.pose_steps[..., 5:], delay_views) / ROTATION_RADIUS_MM
        head_offsets = (offsets_mm - torch.addcmul(shift, shift_step, delay_views)) / self.grid.pixel_mm
        table_half = (self.sinogram_rows // radon.view_count)[..., None]
        self.lookup = radon.get_table_coordinates(table_half, head_angles, head_offsets)

        # The rotation starts and ends within a view's width, so that the scan is continuous in start_angle.
        position = (self.view_times[..., None] * (4 * radon.view_count) + delay_views)[None]
        boundary_offsets = torch.cat([position, position - 4 * radon.view_count]).clamp_(-1, 1)
        smoothed_steps = boundary_offsets - boundary_offsets * boundary_offsets.abs() / 2
        self.exposure = (smoothed_steps[0] - smoothed_steps[1]) / 2
        self.exposure_step = (boundary_offsets[1].abs() - boundary_offsets[0].abs()) / 2

    def _factorize_mixing(self) -> None:
        """Set mixing (slabs, rank, taps, size, size) and time_factors (slabs, rank, views, 1)."""
        grid, device = self.grid, self.slice_spacing_mm.device
        poses = self.trajectory.sample_poses(MIXING_TIME_KNOTS)[..., None, None]
        axis = torch.linspace(-1, 1, MIXING_GRID_SIZE, device=device) * ((grid.size - 1) / 2 * grid.pixel_mm)
        x, y = axis / ROTATION_RADIUS_MM, axis[:, None] / ROTATION_RADIUS_MM
        z_shift = (poses[:, :, 4] * x - poses[:, :, 3] * y - poses[:, :, 2]) / self.slice_spacing_mm[
            :, None, None, None
        ]
        taps = torch.arange(-grid.context, grid.context + 1, device=device)[:, None, None]
        weights = (1 - (z_shift.clamp(-grid.context, grid.context)[:, :, None] - taps).abs()).clamp_(min=0)
        mean = weights.mean(1, keepdim=True)
        # The first factor is the mean over time, so that a head that does not vary along z is reproduced exactly.
        deviations = ((weights - mean) * (-(x**2 + y**2) / 2).exp()).flatten(2)
        modes = torch.linalg.eigh((deviations @ deviations.mT).cpu())[1].flip(-1)[..., : grid.rank - 1].to(device)
        factors = torch.cat([mean, torch.einsum("btr,btkyx->brkyx", modes, weights - mean)], dim=1)
        mixing = F.interpolate(factors.flatten(1, 2), (grid.size, grid.size), mode="bilinear", align_corners=True)
        self.mixing = mixing.unflatten(1, factors.shape[1:3])
        time_factors = evaluate_spline_basis(self.view_times.clamp(0, 1), MIXING_TIME_KNOTS) @ modes
        self.time_factors = F.pad(time_factors, (1, 0), value=1).mT[..., None]

    def forward(self, windows: Tensor) -> Tensor:
        """Return the scans (slabs, slices, size, size) of `windows` (slabs, slices + 2·context, size, size)."""
        rays = self._sample_tables(self.radon.project(self._mix_slices(windows)), self.lookup)
        return self._reconstruct_images((rays * self.time_factors[:, None]).sum(2).mul_(self.exposure[:, None]))

    def adjoint(self, scans: Tensor) -> Tensor:
        sinograms = self.radon.reconstruct_adjoint(scans, self.filters)
        rays = sinograms.gather(2, self._get_row_indices(scans.shape[1])).mul_(self.exposure[:, None])
        rays = (rays[:, :, None] * self.time_factors[:, None]).flatten(1, 2)
        table = rays.new_empty(*rays.shape[:2], 2 * self.radon.table_view_count, OVERSAMPLING * rays.shape[-1])
        # The kernel behind grid_sample's gradient, called directly to save autograd's forward pass.
        table = torch.ops.aten.grid_sampler_2d_backward(rays, table, self.lookup, 0, 0, False, [True, False])[0]
        mixed_slices = self.radon.project_adjoint(table).unflatten(1, (scans.shape[1], -1))
        windows = scans.new_zeros(len(scans), scans.shape[1] + 2 * self.grid.context, *scans.shape[2:])
        for factor in range(self.grid.rank):
            for tap, weight in enumerate(self.mixing[:, None, factor].unbind(2)):
                windows[:, tap : tap + scans.shape[1]].addcmul_(weight, mixed_slices[:, :, factor])
        return windows

    def linearize(self, window: Tensor) -> tuple[Tensor, Tensor]:
        """Return the scan (slabs, size, size) of one slice, and its Jacobian (slabs, parameters, size, size).

        The parameters are the flattened knots, start_angle and fan. Derivatives along z are taken at the mean pose.
        """
        axis = get_centred_axis(self.grid.size, window.device) * (self.grid.pixel_mm / ROTATION_RADIUS_MM)
        slope = (self.mixing[:, 0] * torch.gradient(window, dim=1)[0]).sum(1) / self.slice_spacing_mm[:, None, None]
        slopes = torch.stack([-slope, -slope * axis[:, None], slope * axis], dim=1)
        table = self.radon.project(torch.cat([self._mix_slices(window)[:, 0], slopes], dim=1))
        angle_derivative = torch.gradient(table[:, : self.grid.rank], dim=2)[0] / self.radon.angle_step
        values = self._sample_tables(torch.cat([angle_derivative, table], dim=1)[:, None], self.lookup)[:, 0]
        ray_angle_derivative, rays = (
            (values[:, :-3].unflatten(1, (2, -1)) * self.time_factors[:, None]).sum(2).unbind(1)
        )
        z_derivative, x_rotation_derivative, y_rotation_derivative = values[:, -3:].unbind(1)
        offset_derivative = torch.gradient(rays, dim=2)[0] / self.detector_mm
        # At a fixed offset in millimetres, rotating a ray also shifts it along the table's row.
        angles = self.radon.angles[self.sinogram_rows % self.radon.view_count][..., None]
        offsets_mm = get_centred_axis(rays.shape[2], window.device) * self.detector_mm
        z_rotation_derivative = (
            torch.addcmul(ray_angle_derivative, offset_derivative, offsets_mm * angles.tan()) / -ROTATION_RADIUS_MM
        )
        sin, cos = self.headings.sin()[..., None], self.headings.cos()[..., None]
        pose_jacobian = torch.stack(
            [
                offset_derivative * sin,
                offset_derivative * -cos,
                z_derivative,
                x_rotation_derivative,
                y_rotation_derivative,
                z_rotation_derivative,
            ],
            dim=1,
        )
        pose_jacobian *= self.exposure[:, None]
        time_derivatives = pose_jacobian * (self.pose_steps.mT[..., None] / -self.radon.angle_step)
        # The fan delay affects the in-plane pose and the exposure window; the mixing along z is constant within a view.
        delay_derivative = (
            time_derivatives[:, [0, 1, 5]].sum(1).addcmul_(rays, self.exposure_step, value=-1 / self.radon.angle_step)
        )
        knot_jacobian = (self.basis.mT[:, :, None, :, None] * pose_jacobian[:, None]).flatten(1, 2)
        extra_channels = torch.stack(
            [
                delay_derivative + time_derivatives[:, 2:5].sum(1),
                delay_derivative * self.fan_sines,
                rays * self.exposure,
            ],
            1,
        )
        images = self._reconstruct_images(torch.cat([knot_jacobian, extra_channels], dim=1))
        return images[:, -1], images[:, :-1]

    def _mix_slices(self, windows: Tensor) -> Tensor:
        slice_count = windows.shape[1] - 2 * self.grid.context
        mixed_slices = windows.new_zeros(len(windows), slice_count, self.grid.rank, *windows.shape[2:])
        for tap, weight in enumerate(self.mixing[:, None].unbind(3)):
            mixed_slices.addcmul_(weight, windows[:, tap : tap + slice_count, None])
        return mixed_slices

    @staticmethod
    def _sample_tables(tables: Tensor, lookup: Tensor) -> Tensor:
        return F.grid_sample(tables.flatten(1, 2), lookup, align_corners=False).unflatten(1, tables.shape[1:3])

    def _get_row_indices(self, channel_count: int) -> Tensor:
        return self.sinogram_rows[:, None, :, None].expand(-1, channel_count, -1, self.radon.detector_count)

    def _reconstruct_images(self, rays: Tensor) -> Tensor:
        """Sum the measurements of each line, and apply filtered back-projection."""
        sinograms = rays.new_zeros(*rays.shape[:2], 2 * self.radon.view_count, rays.shape[-1])
        sinograms.scatter_add_(2, self._get_row_indices(rays.shape[1]), rays)
        return self.radon.reconstruct(sinograms, self.filters)
