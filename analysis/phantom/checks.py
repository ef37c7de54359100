"""Entry point: computes the ACR measurements and verdicts of a scan and of its degradation and correction."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np

from analysis.phantom import design
from analysis.phantom.bars import MIN_RESOLVED_MODULATION
from analysis.phantom.limits import ACR_LIMITS, Limit, select_limits
from analysis.phantom.locate import Layout, check_alignment, locate_phantom
from analysis.phantom.measure import measure_scan
from analysis.phantom.protocols import DEFAULT_PROTOCOL, KVP_RANGE, PROTOCOLS
from analysis.phantom.sections import Section, SliceStack
from analysis.phantom.verdicts import apply_verdicts
from imaging.modalities import CT, get_modality
from imaging.volume import Volume
from readerstudy.common.errors import InputError, prefix_errors

FORMAT_VERSION = 1


@dataclass(frozen=True)
class PhantomEvaluation:
    """`result` is the content of phantom.json. `sections` has the measured slices by scan and module.

    `layout` and `stack` are those of the acquired scan.
    """

    result: dict
    layout: Layout
    stack: SliceStack
    sections: dict[str, dict[int, list[Section]]]

    @property
    def module_heights_mm(self) -> list[float]:
        """The distance of each module's centre above the lowest slice."""
        return [float(z - self.stack.z[0]) for z in self.layout.z.values()]

    def measure_degraded(
        self, volume: Volume, simulation: Mapping[str, Any] | None, *, name: str = "The degraded scan"
    ) -> "PhantomEvaluation":
        """Return a copy that adds the measurements of the degraded `volume`. `simulation` records how it was made."""
        return self._add_scan("degraded", volume, name, {"simulation": simulation})

    def measure_corrected(self, volume: Volume, *, name: str = "The corrected scan") -> "PhantomEvaluation":
        """Return a copy that adds the measurements of the corrected `volume`, in the same ROIs. Its grid may differ."""
        return self._add_scan("corrected", volume, name, {})

    def _add_scan(self, scan: str, volume: Volume, name: str, details: dict) -> "PhantomEvaluation":
        with prefix_errors(name):
            stack = _build_ct_stack(volume)
            # Motion displaces the phantom and can hide its landmarks, so there the grid identifies the scan.
            if not ("degraded" in (scan, *self.sections) and stack.has_same_grid(self.stack)):
                check_alignment(self.layout, stack)
        sections = {module: self.layout.select_sections(stack, module) for module in design.MODULES}
        input_slices, output_slices = (
            [section.pixels for module_sections in sections_by_module.values() for section in module_sections]
            for sections_by_module in (self.sections.get("degraded", self.sections["acquired"]), sections)
        )
        is_unchanged = len(input_slices) == len(output_slices) and all(map(np.array_equal, input_slices, output_slices))
        measurements = {
            "grid": _serialize_grid(stack),
            "unchanged": is_unchanged,
            **details,
            **measure_scan(sections, self.layout.tilt),
        }
        result = apply_verdicts(self.result | {scan: measurements})
        return replace(self, result=result, sections=self.sections | {scan: sections})


def check_phantom(
    volume: Volume,
    *,
    protocol: str = DEFAULT_PROTOCOL,
    kvp: float | None = None,
    limits: tuple[Limit, ...] = ACR_LIMITS,
    name: str = "The scan",
) -> PhantomEvaluation:
    """Locate and measure the ACR phantom in `volume`. `kvp` is for files that record no tube voltage.

    Raises InputError, prefixed with `name`, if `volume` does not contain the complete phantom.
    """
    if protocol not in PROTOCOLS:
        raise InputError(f"The protocol “{protocol}” is not one of {', '.join(PROTOCOLS)}.")
    with prefix_errors(name):
        kvp = _resolve_kvp(volume, kvp)
        stack = _build_ct_stack(volume)
        layout = locate_phantom(stack)
    sections = {module: layout.select_sections(stack, module) for module in design.MODULES}
    result = {
        "format": FORMAT_VERSION,
        "protocol": protocol,
        "kvp": kvp,
        "acquisition": volume.fields,
        "position": _serialize_position(layout, sections[1][0]),
        "limits": {check: asdict(limit) for check, limit in select_limits(limits, protocol, kvp).items()},
        "resolved_modulation": MIN_RESOLVED_MODULATION,
        "grid": _serialize_grid(stack),
        **measure_scan(sections, layout.tilt),
    }
    return PhantomEvaluation(apply_verdicts(result), layout, stack, {"acquired": sections})


def _build_ct_stack(volume: Volume) -> SliceStack:
    if get_modality(volume.modality) is not CT:
        raise InputError(f"its modality is {volume.modality}, so it is not a scan of the ACR CT phantom.")
    return SliceStack.from_volume(volume)


def _resolve_kvp(volume: Volume, requested_kvp: float | None) -> float | None:
    recorded_kvp = float(volume.fields.get("KVP") or 0) or None
    if requested_kvp is not None and not KVP_RANGE[0] <= requested_kvp <= KVP_RANGE[1]:
        raise InputError(f"{requested_kvp:g} kVp is not a CT tube voltage.")
    if requested_kvp and recorded_kvp and requested_kvp != recorded_kvp:
        raise InputError(f"it records {recorded_kvp:g} kVp, not the {requested_kvp:g} given.")
    return recorded_kvp or requested_kvp


def _serialize_grid(stack: SliceStack) -> dict:
    return {"shape": list(stack.voxels.shape), "spacing_mm": [stack.slice_spacing, stack.pixel.imag, stack.pixel.real]}


def _serialize_position(layout: Layout, section: Section) -> dict:
    offset = section.transform.centre - complex(section.transform.map_to_scan(section.image_centre))
    return {
        "off_centre_mm": [offset.real, offset.imag],
        "roll_degrees": float(np.degrees(np.angle(section.transform.rotation))),
        "skew_degrees": float(np.degrees(np.arctan(abs(layout.axis_slope)))),
        "mirrored": section.transform.mirrored,
        "module_z_mm": list(layout.z.values()),
    }
