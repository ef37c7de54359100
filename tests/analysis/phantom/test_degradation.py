import json

import pytest
from django.core.management import CommandError, call_command

from imaging.files import write_volume


@pytest.fixture(scope="module")
def scan_path(phantom_factory, tmp_path_factory):
    path = tmp_path_factory.mktemp("phantom") / "scan.nii"
    write_volume(phantom_factory(pixel=1.6), path)
    return path


def run_phantom(scan_path, output_directory, **options):
    call_command("phantom", scan_path, out=output_directory, kvp=120, **options)
    return json.loads((output_directory / "phantom.json").read_text())


def test_motion_reaches_the_measured_slices_and_finished_images_are_compared_with_both(scan_path, tmp_path):
    first_result = run_phantom(scan_path, tmp_path, degradation="motion", severity="severe")
    result = run_phantom(scan_path, tmp_path, degraded=tmp_path / "degraded.nii.gz", corrected=scan_path)

    assert result["degraded"]["ct_numbers"] == first_result["degraded"]["ct_numbers"]
    for key in ("ct_numbers", "cnr", "uniformity_hu"):
        assert result["corrected"][key] == result[key] != result["degraded"][key]
    assert (result["worsened"], result["not_restored"]) == ([], [])
    assert "artifacts" in result["restored"]


def test_a_program_that_copies_its_input_restores_nothing(scan_path, tmp_path):
    result = run_phantom(scan_path, tmp_path, run="cp {input} {output}", degradation="noise", severity="severe")

    assert (result["model"]["name"], result["corrected"]["unchanged"], result["restored"]) == ("cp", True, [])
    assert "cnr" in result["not_restored"]


@pytest.mark.parametrize("options", [{"model": "ct"}, {"degradation": "motion"}])
def test_a_corrected_scan_is_not_compared_with_an_input_that_it_was_not_made_from(scan_path, tmp_path, options):
    with pytest.raises(CommandError, match="--corrected"):
        run_phantom(scan_path, tmp_path, corrected=scan_path, **options)
