"""A digital ACR phantom with known values and optional simulated artifacts."""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage, special

from analysis.phantom import design
from analysis.phantom.sections import PhantomTransform
from imaging.modalities import AIR_HU
from imaging.volume import Volume

CT_NUMBERS = {"water": 0.0, "air": -990.0, "bone": 910.0, "polyethylene": -95.0, "acrylic": 122.0}
LOW_CONTRAST_BODY_HU = 90.0
ROD_CONTRAST_HU = 6.0
BAR_HU = 2200.0
# A wire's and a bead's excess over water, integrated over its cross-section and its volume.
_WIRE_HU_MM2 = 500.0
_BEAD_HU_MM3 = 1500.0


@dataclass(frozen=True, kw_only=True)
class DigitalScan:
    """Phantom pose, acquisition parameters and artifact amplitudes. Lengths are in millimetres.

    z_range: the first and last slice, from the centre of module 1; the phantom spans −20 to 140.
    blur: the standard deviation of the Gaussian point spread, so the MTF at f is exp(−2π²·blur²·f²).
    cupping_hu: the CT number at the edge uniformity ROIs minus that at the centre.
    ring_hu, streak_hu: the peak of a ring about the scanner's axis, and of a straight streak.
    """

    pixel: float = 0.5
    field_of_view: float = 230.0
    thickness: float = 5.0
    z_range: tuple[float, float] = (-30.0, 150.0)
    centre: complex = 0j
    roll_degrees: float = 0.0
    feet_first: bool = False
    couch: bool = True
    kvp: float = 120.0
    blur: float = 0.58
    noise_hu: float = 4.0
    offset_hu: float = 0.0
    cupping_hu: float = 0.0
    ring_hu: float = 0.0
    ring_radius: float = 35.0
    streak_hu: float = 0.0
    seed: int = 0

    def volume(self) -> Volume:
        size = round(self.field_of_view / self.pixel)
        axis = (np.arange(size) - (size - 1) / 2) * self.pixel
        scanner_points = axis + 1j * axis[:, None]
        points = PhantomTransform(
            self.centre, np.exp(1j * np.radians(self.roll_degrees)), self.feet_first
        ).map_to_phantom(scanner_points)
        body = self._render_disc(points, design.Disc(0j, design.RADIUS))
        artifacts = self._render_artifacts(scanner_points, points) * body
        modules = [
            (layer + artifacts - AIR_HU * body).astype(np.float32)
            for layer in (self._render_inserts(points), self._render_rods(points), 0, self._render_bars(points))
        ]
        depth_below_phantom = (scanner_points - self.centre).imag - design.RADIUS
        background = AIR_HU + self.couch * 1100 * (1 - body) * self._compute_edge_response(
            np.abs(depth_below_phantom - 3) - 4
        )
        beads = (
            sum(self._compute_line_spread(np.abs(points - bead)) for bead in design.BEADS)
            * self._compute_line_spread(0.0)
            * _BEAD_HU_MM3
        )
        positions = np.arange(self.z_range[0], self.z_range[1] + 1e-6, self.thickness)
        rng = np.random.default_rng(self.seed)
        voxels = np.empty((len(positions), size, size), np.int16)
        for pixels, z in zip(voxels, positions, strict=True):
            image = background + self._generate_noise(rng, size)
            for module_index, module in enumerate(modules):
                if fraction := self._compute_slice_overlap(z, module_index * design.MODULE_DEPTH, design.MODULE_DEPTH):
                    image += fraction * module
            image += (
                self._render_wires(points, z)
                + beads * self._compute_slice_overlap(z, 2 * design.MODULE_DEPTH, 0.28) / 0.28
            )
            pixels[:] = np.rint(image)
        affine = np.diag([self.pixel, self.pixel, -self.thickness if self.feet_first else self.thickness, 1])
        affine[:3, 3] = axis[0], axis[0], -positions[0] if self.feet_first else positions[0]
        return Volume(voxels, affine, "CT", fields={"KVP": self.kvp, "SliceThickness": self.thickness})

    def _compute_slice_overlap(self, z: float, centre: float, depth: float) -> float:
        """Return the fraction of the slice at `z` that overlaps an object of thickness `depth` at `centre`."""
        overlap = min(z + self.thickness / 2, centre + depth / 2) - max(z - self.thickness / 2, centre - depth / 2)
        return max(overlap, 0) / self.thickness

    def _compute_edge_response(self, signed_distance: np.ndarray) -> np.ndarray:
        return special.ndtr(-signed_distance / self.blur)

    def _render_disc(self, points: np.ndarray, disc: design.Disc) -> np.ndarray:
        return self._compute_edge_response(np.abs(points - disc.centre) - disc.radius)

    def _compute_line_spread(self, distance: np.ndarray | float) -> np.ndarray:
        return np.exp(-0.5 * np.minimum((distance / self.blur) ** 2, 100)) / (self.blur * np.sqrt(2 * np.pi))

    def _render_inserts(self, points: np.ndarray) -> np.ndarray:
        discs = {name: design.Disc(centre, design.INSERT_RADIUS) for name, centre in design.INSERTS.items()}
        return np.sum([CT_NUMBERS[name] * self._render_disc(points, disc) for name, disc in discs.items()], axis=0)

    def _render_rods(self, points: np.ndarray) -> np.ndarray:
        rods = [design.ROD, *(design.Disc(design.convert_polar_to_point(56, -42 - 12.5 * i), 3) for i in range(4))]
        core = LOW_CONTRAST_BODY_HU * self._render_disc(points, design.Disc(0j, 90))
        return core + ROD_CONTRAST_HU * sum(self._render_disc(points, rod) for rod in rods)

    def _render_bars(self, points: np.ndarray) -> np.ndarray:
        image = np.zeros(points.shape)
        for frequency, centre in design.BARS.items():
            mask = np.abs(points - centre) < design.BAR_SIDE
            local_points = (points[mask] - centre) / design.BAR_NORMAL
            square = np.prod(
                [
                    self._compute_edge_response(np.abs(side) - design.BAR_SIDE / 2)
                    for side in (local_points.real, local_points.imag)
                ],
                0,
            )
            harmonics = [(harmonic, 2 * np.pi * harmonic * frequency / 10) for harmonic in (1, 3, 5)]
            bars = sum(
                4 / np.pi / n * np.exp(-0.5 * (k * self.blur) ** 2) * np.sin(k * local_points.real)
                for n, k in harmonics
            )
            image[mask] += BAR_HU / 2 * square * (1 + bars)
        return image

    def _render_wires(self, points: np.ndarray, z: float) -> np.ndarray | float:
        max_wire_index = round(design.RAMP_HALF_LENGTH / design.WIRE_PITCH)
        fractions = {
            i: fraction
            for i in range(-max_wire_index, max_wire_index + 1)
            if (fraction := self._compute_slice_overlap(z, i * design.WIRE_Z_STEP, 0.5))
        }
        if not fractions:
            return 0.0
        image = np.zeros(points.shape)
        mask = np.abs(points.real) < 2 * design.WIRE_LENGTH
        for i, fraction in fractions.items():
            for ramp in design.RAMP_CENTRES:
                local_points = points[mask] - ramp - complex((-1) ** i * design.WIRE_LENGTH / 2, i * design.WIRE_PITCH)
                wire = self._compute_edge_response(
                    np.abs(local_points.real) - design.WIRE_LENGTH / 2
                ) * self._compute_line_spread(local_points.imag)
                image[mask] += _WIRE_HU_MM2 * fraction / 0.5 * wire
        return image

    def _render_artifacts(self, scanner_points: np.ndarray, points: np.ndarray) -> np.ndarray:
        edge_radius = abs(design.UNIFORMITY_REGIONS["top"].centre)
        ring = np.exp(-0.5 * (np.abs(scanner_points) - self.ring_radius) ** 2)
        streak = np.exp(-0.5 * ((scanner_points / design.convert_polar_to_point(1, 130)).real - 25) ** 2)
        cupping = np.abs(points / edge_radius) ** 2 - 1
        return self.offset_hu + self.cupping_hu * cupping + self.ring_hu * ring + self.streak_hu * streak

    def _generate_noise(self, rng: np.random.Generator, size: int) -> np.ndarray:
        """Return (size, size) noise that is spatially correlated, as after filtered back-projection."""
        return self.noise_hu * 2 * ndimage.uniform_filter(rng.standard_normal((size, size), np.float32), 2)
