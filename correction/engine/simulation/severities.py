"""The kinds and severities of simulated degradation, with the descriptions that forms display."""

from enum import StrEnum


class Degradation(StrEnum):
    MOTION = "motion"
    NOISE = "noise"


DEGRADATIONS = {Degradation.MOTION.value: "Motion", Degradation.NOISE.value: "Low-dose noise"}

SEVERITIES = {
    "mixed": "Mild, severe and double-skull motion",
    "mild": "Up to 5 mm and 5°",
    "severe": "Up to 10 mm and 5°",
    "double-skull": "A 7 to 12 mm shift from front to back",
}

# For MR, the range of each slice's SSIM against the motion-free slice. "mixed" is the range in the SANA-I2I paper.
MRI_SSIM_BANDS = {"mixed": (0.6, 0.9), "mild": (0.8, 0.9), "severe": (0.6, 0.75)}
PHASE_AXES = ("rows", "columns")

# The range of the standard deviation of added noise, in HU for CT. Each scan has one value from the range.
NOISE_LEVELS = {"mixed": (8, 20), "mild": (8, 8), "severe": (20, 20)}
