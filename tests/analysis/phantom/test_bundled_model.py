import pytest
from django.core.files.uploadedfile import SimpleUploadedFile

from analysis.phantom_checks import pipeline
from imaging.files import write_volume
from readerstudy.jobs import job_queue
from tests.factories import create_user

pytestmark = pytest.mark.django_db


def get_checks_worsened_by_bundled_model(path):
    model = next(iter(pipeline.list_ct_models()))  # The bundled one is listed first.
    upload = SimpleUploadedFile(path.name, path.read_bytes())
    check = pipeline.start_check(
        [upload],
        name="Scan",
        protocol="adult-abdomen",
        model=model,
        kvp=None,
        degradation="none",
        user=create_user("a"),
    )
    job_queue.run_queued_jobs()
    check.refresh_from_db()
    assert check.job.state == "done", check.job.message
    return check.result["worsened"]


def test_the_bundled_model_worsens_no_verdict_on_the_digital_phantom(phantom_factory, tmp_path):
    write_volume(phantom_factory(), tmp_path / "digital.nii")

    assert get_checks_worsened_by_bundled_model(tmp_path / "digital.nii") == []


@pytest.mark.parametrize("name", ["ge_120kvp_2p5mm", "ge_120kvp_offcentre", "siemens_100kvp_5mm"])
def test_the_bundled_model_worsens_no_verdict_on_a_real_scan(test_data, name):
    assert get_checks_worsened_by_bundled_model(test_data / "acr" / f"acr_{name}.tar.xz") == []
