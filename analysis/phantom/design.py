"""The geometry of the ACR CT phantom (Gammex 464), and the ROIs of the ACR procedure.

A point is a complex number in millimetres, x + iy, in the phantom's own frame: as seen in a head-first scan,
x to the right and y down from its axis.
"""

import cmath
import math
from typing import NamedTuple


class Disc(NamedTuple):
    centre: complex
    radius: float


def convert_polar_to_point(distance: float, degrees: float) -> complex:
    """Return the point at `distance` mm from the axis and `degrees` clockwise from 12 o'clock."""
    return cmath.rect(distance, math.radians(degrees - 90))


def _build_roi(centre: complex, area: float) -> Disc:
    return Disc(centre, math.sqrt(area / math.pi))


RADIUS = 100.0
MODULE_DEPTH = 40.0
MODULES = {1: "CT numbers", 2: "low contrast", 3: "uniformity", 4: "bar patterns"}

INSERT_DISTANCE = 63.5
INSERT_RADIUS = 12.5
INSERTS = {
    name: convert_polar_to_point(INSERT_DISTANCE, degrees)
    for name, degrees in {"water": 270, "air": 135, "bone": 45, "polyethylene": 315, "acrylic": 225}.items()
}

# Each ramp is parallel to the y-axis, and its wires alternate between its left and right sides.
RAMP_CENTRES = (-55j, 55j)
RAMP_HALF_LENGTH = 30.0
WIRE_LENGTH = 10.0
WIRE_PITCH = 2.0
WIRE_Z_STEP = 0.5

ROD = Disc(convert_polar_to_point(57.5, 0), 12.5)

BEADS = (convert_polar_to_point(19.8, 45), convert_polar_to_point(80.2, 225))

BAR_DISTANCE = 70.0
BAR_SIDE = 15.0
# By line pairs per cm. The bars of all eight are parallel; BAR_NORMAL points across them.
BARS = {
    frequency: convert_polar_to_point(BAR_DISTANCE, -45 * (i + 1))
    for i, frequency in enumerate((4, 5, 6, 7, 8, 9, 10, 12))
}
BAR_NORMAL = convert_polar_to_point(1, 45)

INSERT_REGIONS = {name: _build_roi(centre, 200) for name, centre in INSERTS.items()}
# The background ROI is between the 25 mm rod and the 6 mm rods, at the rod's radius, so that cupping cancels.
CONTRAST_REGIONS = {
    "rod": _build_roi(ROD.centre, 100),
    "background": _build_roi(convert_polar_to_point(abs(ROD.centre), -24), 100),
}
# Each edge ROI is one ROI diameter from the surface.
UNIFORMITY_REGIONS = {
    "centre": _build_roi(0j, 400),
    **{
        name: _build_roi(convert_polar_to_point(66, 90 * i), 400)
        for i, name in enumerate(("top", "right", "bottom", "left"))
    },
}
BAR_REGIONS = {frequency: Disc(centre, 6.0) for frequency, centre in BARS.items()}
