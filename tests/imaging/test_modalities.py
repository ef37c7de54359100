import pytest

from correction.engine.core.model_card import read_card
from correction.modalities import get_profile
from imaging.dicom.writer import IMAGE_DEFINITIONS
from imaging.modalities import CT, MR, VOLUME_MODALITIES, get_modality


@pytest.mark.parametrize("code", VOLUME_MODALITIES)
def test_every_volume_modality_has_windows_a_dicom_definition_and_a_default_model(code):
    modality = get_modality(code)
    assert modality.window_presets
    assert IMAGE_DEFINITIONS[modality].sop_class.name == f"{code} Image Storage"
    assert read_card(get_profile(code).default_model_path).modality == code
    assert "mixed" in get_profile(code).severities


def test_an_unspecified_modality_uses_the_default():
    assert (get_modality(""), get_modality("", default=MR)) == (CT, MR)
