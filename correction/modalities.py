"""The correction options of each modality: a default model, and the severities of simulated motion."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from correction.engine.core.model_card import BUNDLED_MODEL_PATHS
from correction.engine.simulation.severities import MRI_SSIM_BANDS, SEVERITIES
from imaging.modalities import CT, MR, RADIOGRAPHY, Modality, get_modality
from readerstudy.common.errors import InputError


@dataclass(frozen=True)
class CorrectionProfile:
    """The correction options of one modality.

    option: its name in `--modality` and `--model`.
    severities: the description of each severity, by name.
    simulation_prompt: what the simulator does, worded for the Correction page.
    """

    modality: Modality
    option: str
    severities: Mapping[str, str]
    simulation_prompt: str

    @property
    def default_model_path(self) -> Path:
        if self.option not in BUNDLED_MODEL_PATHS:
            raise InputError(f"No model is bundled for {self.modality.label.lower()}. Choose one of your own.")
        return BUNDLED_MODEL_PATHS[self.option]


PROFILES = (
    CorrectionProfile(CT, "ct", SEVERITIES, "simulate a portable scan from each reference"),
    CorrectionProfile(
        MR,
        "mri",
        {name: f"{name.capitalize()}: SSIM {low} to {high}" for name, (low, high) in MRI_SSIM_BANDS.items()},
        "simulate motion in each reference",
    ),
)
MODALITIES_BY_OPTION = {profile.option: profile.modality for profile in PROFILES}


def get_profile(modality_code: str) -> CorrectionProfile:
    """Return the modality's profile. Radiography has one with no severities, and no bundled model."""
    profiles = (*PROFILES, CorrectionProfile(RADIOGRAPHY, "", {}, "import the images"))
    return next(profile for profile in profiles if profile.modality is get_modality(modality_code))
