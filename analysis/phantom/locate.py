"""Locates the phantom's four modules in a scan, and validates the slices to be measured."""

from dataclasses import dataclass, replace

import numpy as np

from analysis.phantom import design
from analysis.phantom.landmarks import LANDMARK_HU, find_landmarks
from analysis.phantom.sections import PhantomTransform, Section, SliceStack
from readerstudy.common.errors import InputError

# Module 2 is about 90 HU denser than the others.
LOW_CONTRAST_STEP_HU = 40
# Maximum z offsets from a module's centre: of a measured slice's edge, and of a pooled slice's centre.
MAX_USABLE_OFFSET_MM = 16.0
MAX_POOLED_OFFSET_MM = 10.0
# Every region lies within this distance of the axis.
REQUIRED_RADIUS_MM = 80.0
MAX_PIXEL_MM = 2.0
# Alignment tolerances between the bar patterns and the inserts, for a correctly assembled, level phantom.
MAX_TWIST_DEGREES = 5.0
MAX_SKEW_DEGREES = 6.0
ALIGNMENT_TOLERANCE_MM = 2.5
LENGTH_TOLERANCE_MM = 4.0
# In a noisy scan, this length of exactly equal pixels is padding.
MIN_PADDING_MM = 8.0
MIN_NOISE_RANGE_HU = 4

_CIRCLE = np.exp(2j * np.pi * np.arange(96) / 96)


@dataclass(frozen=True)
class Layout:
    """The position of the phantom in a `SliceStack`, in millimetres.

    z, transforms: by module number, the module's centre along the stack and its in-plane transform there.
    axis_slope: the in-plane displacement of the phantom's axis per millimetre of z.
    """

    z: dict[int, float]
    transforms: dict[int, PhantomTransform]
    axis_slope: complex

    @property
    def direction(self) -> float:
        """1 if z increases from module 1 to module 4, otherwise -1."""
        return float(np.sign(self.z[4] - self.z[1]))

    @property
    def tilt(self) -> complex:
        """`axis_slope` in phantom coordinates, per millimetre towards module 4."""
        return complex(replace(self.transforms[1], centre=0j).map_to_phantom(self.axis_slope * self.direction))

    def select_sections(self, stack: SliceStack, module: int) -> list[Section]:
        """Return the central slices of `module`, ordered by distance from its centre.

        An accreditation scan starts at the centre of module 1, so only its inner half is used: CT numbers drift
        towards the phantom's open end, and would otherwise depend on where the scan began.
        """
        offsets = stack.z - self.z[module]
        # Round, and measure from module 1 to module 4, so that ties break independently of the scan direction.
        signed_offsets = np.round(offsets * self.direction, 2)
        order = np.lexsort((signed_offsets, np.abs(signed_offsets)))
        # The edge of an oblique slice has a larger z offset than its centre.
        max_offset = MAX_USABLE_OFFSET_MM - stack.slice_spacing / 2 - REQUIRED_RADIUS_MM * abs(self.axis_slope)
        is_pooled = np.abs(signed_offsets) <= min(MAX_POOLED_OFFSET_MM, max_offset)
        if module == 1:
            is_pooled &= signed_offsets >= -stack.slice_spacing / 2
        is_pooled[order[0]] = True
        transform = self.transforms[module]
        return [
            stack.get_section(i, replace(transform, centre=transform.centre + self.axis_slope * offsets[i]))
            for i in order
            if is_pooled[i]
        ]


def locate_phantom(stack: SliceStack) -> Layout:
    """Return the phantom's layout. Raise InputError unless each module is detected in the slices to be measured."""
    if (pixel_size := max(stack.pixel.real, stack.pixel.imag)) > MAX_PIXEL_MM:
        raise InputError(f"its pixels are {pixel_size:.3g} mm; the ACR checks need {MAX_PIXEL_MM:g} mm or finer.")
    inserts, bars = find_landmarks(stack)
    if not inserts and not bars:
        raise InputError(
            "this is not a scan of the ACR CT phantom (Gammex 464), or it lacks modules 1 and 4: "
            "no slice shows all of the phantom's inserts or all of its eight bar patterns, in Hounsfield units."
        )
    centres = {i: transform.centre for i, transform in inserts.items()} | {i: ring.mean() for i, ring in bars.items()}
    axis, axis_slope = _fit_axis(stack.z, centres, has_both_ends=bool(inserts and bars))
    modules = _classify_slices(stack, axis, list(inserts), list(bars))
    _check_missing_modules([module for module in design.MODULES if module not in modules], "no slice shows")
    direction = 1 if stack.z[modules == 4].mean() > stack.z[modules == 1].mean() else -1
    _check_length(direction * stack.z, modules)
    z = _estimate_module_centres(stack.z, modules, direction)
    usable_masks = {
        m: np.abs(stack.z - z[m]) + min(stack.slice_spacing, MAX_POOLED_OFFSET_MM) / 2 <= MAX_USABLE_OFFSET_MM
        for m in z
    }
    _check_missing_modules(
        [m for m in z if not (usable_masks[m] & (modules == m)).any()], "no slice lies in the middle of"
    )

    rotation = np.mean([transform.rotation for transform in inserts.values()])
    mirrored = bool(np.mean([transform.mirrored for transform in inserts.values()]) > 0.5)
    centre = {m: complex(axis[0] + axis_slope * (z[m] - stack.z[0])) for m in z}
    transforms = {m: PhantomTransform(centre[m], complex(rotation / abs(rotation)), mirrored) for m in z}
    # The eighth power maps all eight pattern directions to one angle, so their order is irrelevant.
    twist = np.angle(np.mean([((ring - ring.mean()) / rotation) ** 8 for ring in bars.values()])) / 8
    transforms[4] = replace(transforms[4], rotation=transforms[4].rotation * np.exp(1j * twist))
    if abs(np.degrees(twist)) > MAX_TWIST_DEGREES:
        raise InputError(f"module 4 is turned by {abs(np.degrees(twist)):.0f}° against module 1; is this one scan?")
    if (skew := np.degrees(np.arctan(abs(axis_slope)))) > MAX_SKEW_DEGREES:
        raise InputError(
            f"the slices cut the phantom at {skew:.0f}° from square, so they mix its modules; "
            f"level it to within {MAX_SKEW_DEGREES:g}° and scan with no gantry tilt."
        )
    layout = Layout(z, transforms, axis_slope)
    _check_measured_slices(stack, layout, dict(zip(stack.slice_numbers.tolist(), modules.tolist(), strict=True)))
    return layout


def check_alignment(layout: Layout, stack: SliceStack) -> None:
    """Raise InputError unless the phantom's position in `stack` matches `layout`, so that the same ROIs apply."""
    detected_layout = locate_phantom(stack)
    sample_points = np.array(list(design.INSERTS.values()))
    for module, transform in layout.transforms.items():
        in_plane_error = np.abs(
            transform.map_to_scan(sample_points) - detected_layout.transforms[module].map_to_scan(sample_points)
        ).max()
        z_error = abs(layout.z[module] - detected_layout.z[module])
        if (
            in_plane_error > ALIGNMENT_TOLERANCE_MM
            or z_error > ALIGNMENT_TOLERANCE_MM + min(stack.slice_spacing, MAX_POOLED_OFFSET_MM) / 2
        ):
            raise InputError(
                f"its module {module} is {np.hypot(in_plane_error, z_error):.0f} mm from where the scan as acquired "
                "has it, so the same regions do not fit both; is it a correction of this scan?"
            )


def _fit_axis(z: np.ndarray, centres: dict[int, complex], *, has_both_ends: bool) -> tuple[np.ndarray, complex]:
    """Return the phantom's centre in each slice, and the in-plane slope per millimetre of `z`."""
    points = np.array(list(centres.values()))
    slope, intercept = np.polyfit(z[list(centres)], points, 1) if has_both_ends else (0, points.mean())
    return intercept + slope * z, complex(slope)


def _classify_slices(stack: SliceStack, axis: np.ndarray, inserts: list[int], bars: list[int]) -> np.ndarray:
    """Return the module number of each slice, or 0 if it matches no module."""
    sample_points = np.outer(_CIRCLE, np.linspace(57, 71, 8))
    rings = np.array(
        [
            stack.get_section(i, PhantomTransform(centre, 1, False)).sample_points(sample_points)
            for i, centre in enumerate(axis)
        ]
    )
    median_hu = np.median(rings, axis=(1, 2))
    contrast = median_hu - np.median(median_hu[inserts or bars])
    is_uniform = np.ptp(rings.mean(axis=2), axis=1) < LANDMARK_HU
    modules = np.zeros(len(median_hu), int)
    modules[is_uniform & (np.abs(contrast) <= LOW_CONTRAST_STEP_HU)] = 3
    modules[is_uniform & (contrast > LOW_CONTRAST_STEP_HU) & (contrast < 4 * LOW_CONTRAST_STEP_HU)] = 2
    # A constant slice is padding. At 0 HU it would otherwise be classified as module 3.
    modules[[ring.min() == ring.max() and np.ptp(s) == 0 for ring, s in zip(rings, stack.voxels, strict=True)]] = 0
    modules[inserts], modules[bars] = 1, 4
    return modules


def _check_length(z: np.ndarray, modules: np.ndarray) -> None:
    """Raise InputError if the modules are out of order, or modules 2 and 3 have the wrong total length.

    A wrong slice spacing would shift the estimated module centres. `z` must increase towards module 4.
    """
    start, end = z[modules == 1].max(), z[modules == 4].min()
    if start > end:
        raise InputError("its modules are out of order, or it shows the phantom twice; give one series.")
    inner_z = z[(modules > 0) & (z > start) & (z < end)]
    min_length, max_length, expected = np.ptp(inner_z) if inner_z.size else 0, end - start, 2 * design.MODULE_DEPTH
    if not min_length - LENGTH_TOLERANCE_MM <= expected <= max_length + LENGTH_TOLERANCE_MM:
        raise InputError(
            f"modules 2 and 3 are {expected:g} mm long together, but {min_length:.0f} to {max_length:.0f} mm here; "
            "is the distance between slices wrong in the file, or are slices missing or out of order?"
        )


def _estimate_module_centres(z: np.ndarray, modules: np.ndarray, direction: int) -> dict[int, float]:
    """Return the z centres of four contiguous modules that match the most slices. Either end may be truncated."""
    votes = (z - direction * design.MODULE_DEPTH * (modules - 1))[modules > 0]
    candidates = np.median(votes) + np.linspace(-1, 1, 1601) * design.MODULE_DEPTH
    support = (np.abs(candidates[:, None] - votes) <= design.MODULE_DEPTH / 2 + 0.01).sum(axis=1)
    first_centre = float(candidates[support == support.max()].mean())
    return {module: first_centre + direction * design.MODULE_DEPTH * (module - 1) for module in design.MODULES}


def _check_missing_modules(missing_modules: list[int], reason: str) -> None:
    if missing_modules:
        names = " or ".join(f"module {module} ({design.MODULES[module]})" for module in missing_modules)
        raise InputError(
            f"the scan lacks part of the ACR phantom: {reason} {names}. "
            "Scan from the centre of module 1 to the centre of module 4, with the whole phantom in the field of view."
        )


def _find_padding_hu(section: Section) -> float | None:
    """Return the constant value that replaces the phantom within `REQUIRED_RADIUS_MM` of its axis, or None.

    Padding is a ray from that radius outwards whose pixels are all equal. In a noise-free image the phantom itself is
    constant too, so the ray must then extend beyond the phantom's surface.
    """
    radii = np.arange(REQUIRED_RADIUS_MM - 1, design.RADIUS + 5)
    indices = np.rint(section.map_to_indices(np.outer(_CIRCLE, radii))).astype(int)
    last_index = np.reshape(section.pixels.shape, (2, 1, 1)) - 1
    is_inside = ((indices >= 0) & (indices <= last_index)).all(axis=0)
    rays = section.pixels[tuple(indices.clip(0, last_index))]
    is_constant = ((rays == rays[:, :1]) | ~is_inside).all(axis=1)
    has_noise = np.ptp(section.get_disc_values(design.UNIFORMITY_REGIONS["centre"])) > MIN_NOISE_RANGE_HU
    is_padding = is_constant & (is_inside.sum(axis=1) >= (MIN_PADDING_MM if has_noise else len(radii)))
    return float(rays[is_padding][0, 0]) if is_padding.any() else None


def _check_measured_slices(stack: SliceStack, layout: Layout, modules: dict[int, int]) -> None:
    for module in design.MODULES:
        sections = layout.select_sections(stack, module)
        if sections[0].sample_points(REQUIRED_RADIUS_MM * _CIRCLE).min() < -LANDMARK_HU:
            raise InputError(
                f"the field of view cuts into module {module} ({design.MODULES[module]}), where the regions lie; "
                "reconstruct with the whole phantom in view."
            )
        for section in sections[:1] if module == 4 else sections:
            if (padding_hu := _find_padding_hu(section)) is not None:
                raise InputError(
                    f"slice {section.slice_number} is cut off and padded with {padding_hu:g} HU where the regions of "
                    f"module {module} ({design.MODULES[module]}) lie; reconstruct with the whole phantom in view."
                )
            if modules[section.slice_number] != module:
                raise InputError(
                    f"slice {section.slice_number} lies in the middle of module {module} ({design.MODULES[module]}) "
                    "but does not show it; are slices missing, out of order or wrongly spaced?"
                )
