"""The measured slices as PNG images with ROI overlays, as JSON-serializable data."""

import base64
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from analysis.phantom import design
from analysis.phantom.artifacts import SEARCH_RADIUS_MM
from analysis.phantom.checks import PhantomEvaluation
from analysis.phantom.sections import Section
from analysis.phantom.verdicts import get_scans
from imaging.modalities import Window
from imaging.rendering import render_slice_png

VIEW = design.Disc(0j, design.RADIUS + 4)
TILE_MM = 26
TILE_PIXELS = 156


def build_figures(evaluation: PhantomEvaluation) -> list[dict]:
    """Return the figures of `evaluation`. Each has a title, a display window and one image per scan."""
    bar_section = evaluation.sections["acquired"][4][0]
    bar_level = round(
        np.mean([bar_section.get_disc_values(region).mean() for region in design.BAR_REGIONS.values()]), -1
    )
    renderers = (
        (_draw_inserts, Window("Module 1: CT numbers and slice thickness", 0, 400)),
        (_draw_low_contrast, Window("Module 2: low contrast", 100, 100)),
        (_draw_uniformity, Window("Module 3: uniformity, noise and bead distance", 0, 100)),
        (_draw_artifacts, Window("Module 3: rings and streaks", 0, 60)),
        (_draw_bars, Window("Module 4: bar patterns", 600, 2000)),
        (_draw_enlarged_bars, Window("Module 4: each pattern enlarged", float(bar_level), 400)),
    )
    scans = get_scans(evaluation.result)
    return [
        {
            "title": window.name,
            "window": [window.width, window.center],
            "pictures": {
                scan: draw(evaluation.sections[scan], measurements, window) for scan, measurements in scans.items()
            },
        }
        for draw, window in renderers
    ]


class _Canvas:
    """A slice image in scan coordinates, with overlays specified in phantom coordinates. Units are millimetres."""

    def __init__(self, section: Section, window: Window, caption: str = "") -> None:
        rows, columns = section.get_bounding_box(VIEW)
        pixels, pixel = section.pixels[rows, columns], section.pixel
        corner = section.corner + complex((columns.start - 0.5) * pixel.real, (rows.start - 0.5) * pixel.imag)
        self.transform = section.transform
        self.image: dict = {
            "caption": caption or f"slice {section.slice_number}",
            "png": _encode_base64(render_slice_png(pixels, window, spacing=(pixel.imag, pixel.real))),
            "view": [
                *self._serialize_point(self.transform.centre - VIEW.radius * (1 + 1j)),
                2 * VIEW.radius,
                2 * VIEW.radius,
            ],
            "box": [*self._serialize_point(corner), pixels.shape[1] * pixel.real, pixels.shape[0] * pixel.imag],
            "circles": [],
            "lines": [],
            "labels": [],
        }

    @staticmethod
    def _serialize_point(point: complex) -> list[float]:
        return [round(point.real, 2), round(point.imag, 2)]

    def _transform_point(self, point: complex) -> complex:
        return complex(self.transform.map_to_scan(point))

    def draw_circle(self, disc: design.Disc, label: str = "", *, label_offset: float = 3) -> None:
        centre = self._transform_point(disc.centre)
        self.image["circles"].append([*self._serialize_point(centre), disc.radius])
        if label:
            self.image["labels"].append([*self._serialize_point(centre - 1j * (disc.radius + label_offset)), label])

    def draw_line(self, points: Sequence[complex]) -> None:
        self.image["lines"].append(
            [value for point in points for value in self._serialize_point(self._transform_point(point))]
        )


def _encode_base64(png: bytes) -> str:
    return base64.b64encode(png).decode()


def _draw_inserts(sections: dict[int, list[Section]], measurements: dict, window: Window) -> dict:
    canvas = _Canvas(sections[1][0], window)
    for name, region in design.INSERT_REGIONS.items():
        canvas.draw_circle(region, f"{name} {measurements['ct_numbers'][name]:.1f}", label_offset=7)
    corner = complex(design.WIRE_LENGTH + 2, design.RAMP_HALF_LENGTH)
    outline = (corner, -corner.conjugate(), -corner, corner.conjugate(), corner)
    for centre in design.RAMP_CENTRES:
        canvas.draw_line([centre + point for point in outline])
    return canvas.image


def _draw_low_contrast(sections: dict[int, list[Section]], measurements: dict, window: Window) -> dict:
    canvas = _Canvas(sections[2][0], window)
    canvas.draw_circle(design.CONTRAST_REGIONS["rod"], "rod", label_offset=9)
    canvas.draw_circle(design.CONTRAST_REGIONS["background"], "background", label_offset=-22)
    return canvas.image


def _draw_uniformity(sections: dict[int, list[Section]], measurements: dict, window: Window) -> dict:
    canvas = _Canvas(sections[3][0], window)
    for name, region in design.UNIFORMITY_REGIONS.items():
        canvas.draw_circle(region, f"{measurements['uniformity_means_hu'][name]:.1f}")
    for bead in measurements["beads_mm"]:
        canvas.draw_circle(design.Disc(complex(*bead), 3))
    return canvas.image


def _draw_artifacts(sections: dict[int, list[Section]], measurements: dict, window: Window) -> dict:
    """Draw markers next to each detected artifact. Drawing over it could hide it or bias the visual call."""
    ring, streak = measurements["ring"], measurements["streak"]
    slice_number = next((artifact["slice"] for artifact in (ring, streak) if artifact["seen"]), None)
    if matching_sections := [section for section in sections[3] if section.slice_number == slice_number]:
        canvas = _Canvas(matching_sections[0], window)
    else:
        mean = replace(sections[3][0], pixels=np.mean([section.pixels for section in sections[3]], axis=0))
        canvas = _Canvas(mean, window, f"mean of {len(sections[3])} slices" if len(sections[3]) > 1 else "")
    if ring["seen"]:
        for direction in (1, 1j, -1, -1j):
            canvas.draw_line(
                [complex(*ring["centre_mm"]) + direction * (ring["radius_mm"] + offset) for offset in (3, 9)]
            )
    if streak["seen"]:
        half_chord = np.sqrt(max(SEARCH_RADIUS_MM**2 - streak["offset_mm"] ** 2, 0))
        for side in (1j, -1j):
            canvas.draw_line(
                [
                    complex(*streak["normal"]) * (streak["offset_mm"] + side * (half_chord + offset))
                    for offset in (3, 12)
                ]
            )
    return canvas.image


def _draw_bars(sections: dict[int, list[Section]], measurements: dict, window: Window) -> dict:
    canvas = _Canvas(sections[4][0], window)
    for frequency, region in design.BAR_REGIONS.items():
        canvas.draw_circle(region, str(frequency), label_offset=7)
    return canvas.image


def _draw_enlarged_bars(sections: dict[int, list[Section]], measurements: dict, window: Window) -> dict:
    axis = ((np.arange(TILE_PIXELS) + 0.5) / TILE_PIXELS - 0.5) * TILE_MM
    tiles = [sections[4][0].sample_points(centre + axis + 1j * axis[:, None]) for centre in design.BARS.values()]
    extent = [0, 0, 4 * TILE_MM, 2 * TILE_MM]
    return {
        "caption": f"slice {sections[4][0].slice_number}",
        "png": _encode_base64(render_slice_png(np.block([tiles[:4], tiles[4:]]), window)),
        "view": extent,
        "box": extent,
        "circles": [],
        "lines": [],
        "labels": [[i % 4 * TILE_MM + 4, i // 4 * TILE_MM + 5, str(n)] for i, n in enumerate(design.BARS)],
    }
