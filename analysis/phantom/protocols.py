"""The names of the protocols, checks and visual calls. Has no heavy imports, so it can be loaded at start-up."""

from typing import NamedTuple


class Check(NamedTuple):
    """`key` is the measurement's key in phantom.json. CT numbers are nested under `ct_numbers` by check name."""

    label: str
    unit: str
    decimals: int
    key: str = "ct_numbers"


PROTOCOLS = {
    "adult-head": "Adult head",
    "adult-abdomen": "Adult abdomen",
    "paediatric-head": "Paediatric head",
    "paediatric-abdomen": "Paediatric abdomen",
    "chest-hr": "High-resolution chest",
}
DEFAULT_PROTOCOL = "adult-head"
KVP_RANGE = (40, 200)

CHECKS = {
    "water": Check("Water", "HU", 1),
    "air": Check("Air", "HU", 1),
    "bone": Check("Bone", "HU", 1),
    "polyethylene": Check("Polyethylene", "HU", 1),
    "acrylic": Check("Acrylic", "HU", 1),
    "cnr": Check("Low-contrast CNR", "", 2, "cnr"),
    "uniformity": Check("Uniformity", "HU", 1, "uniformity_hu"),
    "noise": Check("Noise", "HU", 1, "noise_hu"),
    "resolution": Check("Finest bar pattern", "lp/cm", 0, "resolution_lp_per_cm"),
    "artifacts": Check("Artifacts", "", 0, "artifacts"),
    "bead_distance": Check("Bead distance", "mm", 1, "bead_distance_mm"),
    "slice_thickness": Check("Slice thickness", "mm", 1, "slice_thickness_mm"),
}

SCANS = {"acquired": "As acquired", "degraded": "Degraded", "corrected": "Corrected"}

# What is added to the scan before a model corrects it.
NO_DEGRADATION = "none"
DEGRADATIONS = {"motion": "Motion", "noise": "Low-dose noise", NO_DEGRADATION: "None"}
SEVERITIES = {"mixed": "Mixed", "mild": "Mild", "severe": "Severe"}

# The checks that the ACR assesses visually, and the allowed values of each.
VISUAL_CALLS: dict[str, dict[int | str, str]] = {
    "resolution": {0: "none resolved", **{n: f"{n} lp/cm" for n in (4, 5, 6, 7, 8, 9, 10, 12)}},
    "artifacts": {"none": "none", "minor": "minor", "major": "major"},
}
