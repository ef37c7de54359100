import io
import json
import zipfile

import numpy as np
import pydicom
import pytest
from django.core.management import CommandError, call_command

from imaging.blanking import Rectangle
from imaging.files import iter_series
from imaging.masks import build_mask
from imaging.volume import Volume
from readerstudy.cases.blanking import blank_case
from readerstudy.cases.case_operations import exclude_case, save_series_volume
from readerstudy.common.errors import InputError
from readerstudy.core import audit, storage
from readerstudy.models import Series
from readerstudy.records.images import export
from tests.factories import add_case, make_head_volume


def export_images(output_directory, *options):
    stdout = io.StringIO()
    call_command("export_images", "study", "--out", str(output_directory), *options, stdout=stdout)
    return stdout.getvalue()


def read_volume(path):
    (series,) = iter_series(path)
    return series.volume


def get_series(label="C001", arm="corrected"):
    return Series.objects.get(case__label=label, arm__key=arm)


def list_files(directory):
    return sorted(path.relative_to(directory).as_posix() for path in directory.rglob("*") if path.is_file())


@pytest.mark.parametrize(("image_format", "name"), [("nifti", "corrected.nii.gz"), ("dicom", "corrected")])
@pytest.mark.parametrize(("record_field", "options"), [("image", []), ("display", ["--as-shown"])])
def test_exported_images_have_the_stored_voxels_and_geometry(
    study_fixture, tmp_path, image_format, name, record_field, options
):
    export_images(tmp_path, "--arm", "corrected", "--case", "C001", "--format", image_format, *options)
    expected_volume = storage.load_volume(getattr(get_series(), record_field))
    volume = read_volume(tmp_path / "C001" / name)
    assert np.array_equal(volume.voxels, expected_volume.voxels)
    assert np.allclose(volume.affine, expected_volume.affine, atol=1e-4)
    event = study_fixture.study.events.get(action=audit.Action.IMAGES_EXPORTED)
    assert (event.detail["arms"], event.detail["as_shown"]) == (["corrected"], bool(options))


def test_the_sidecar_has_the_provenance_and_blanked_regions_stay_blanked(draft, tmp_path):
    Series.objects.filter(id=get_series().id).update(
        made_from=get_series(arm="motion"), provenance={"model_sha256": "ab" * 32}
    )
    blank_case(get_series().case, draft.coordinator, Rectangle(25, 25, 50, 50))
    exclude_case(get_series("C002").case, draft.coordinator, reason="No consent")
    export_images(tmp_path, "--arm", "corrected")
    assert list_files(tmp_path) == [
        f"{label}/corrected{suffix}" for label in ("C001", "C003") for suffix in (".json", ".nii.gz")
    ]
    assert read_volume(tmp_path / "C001/corrected.nii.gz").voxels[:, 8:16, 8:16].max() <= -1000
    sidecar = json.loads((tmp_path / "C001/corrected.json").read_text())
    assert sidecar["derivations"] == [{"arm": "corrected", "input_arm": "motion", "model_sha256": "ab" * 32}]
    assert sidecar["blanked_rectangles"][0]["right"] == 50


def test_dicom_arms_of_a_case_form_one_study_and_suspected_text_is_declared(draft, tmp_path):
    series = get_series(arm="motion")
    Series.objects.filter(id=series.id).update(survey={"lettered_slices": [2]})
    stdout = export_images(tmp_path, "--format", "dicom", "--case", "C001")
    motion, corrected = (pydicom.dcmread(tmp_path / "C001" / arm / "0001.dcm") for arm in ("motion", "corrected"))
    assert (corrected.PatientID, corrected.PatientName, corrected.StudyDate) == ("C001", "C001", "")
    assert motion.StudyInstanceUID == corrected.StudyInstanceUID
    assert motion.SeriesNumber != corrected.SeriesNumber
    assert (motion.PatientIdentityRemoved, corrected.PatientIdentityRemoved) == ("NO", "YES")
    assert "C001 may contain text" in stdout


def test_each_series_type_has_its_own_file(draft, tmp_path):
    series = get_series()
    for position, name in enumerate(["../Bone", "bone"], start=1):
        series_type = draft.study.series_types.create(name=name, windows=[], position=position)
        fields = save_series_volume(make_head_volume(position))
        Series.objects.create(case=series.case, arm=series.arm, series_type=series_type, **fields)
    export_images(tmp_path, "--arm", "corrected", "--case", "C001")
    names = [name for name in list_files(tmp_path) if name.endswith(".nii.gz")]
    assert len(names) == 3
    assert {"C001/corrected-bone.2.nii.gz", "C001/corrected-bone.3.nii.gz"} < set(names)


def test_an_overlay_is_exported_on_the_grid_of_its_series(draft, tmp_path):
    series, expected_mask = get_series(), np.zeros((6, 32, 32), np.int16)
    expected_mask[2:4, 5:9, 20:23] = 1
    mask = build_mask(expected_mask, np.array(series.image["affine"]))
    series.case.overlays.create(arm=series.arm, score=0.75, mask=mask.to_json())
    export_images(tmp_path, "--arm", "corrected", "--case", "C001")
    assert np.array_equal(read_volume(tmp_path / "C001/corrected.mask.nii.gz").voxels, expected_mask)
    assert json.loads((tmp_path / "C001/corrected.json").read_text())["overlay"]["score"] == 0.75


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--arm", "denoised"], "no arm “denoised”. Its arms are: motion"),
        (["--case", "C999"], "no case “C999”"),
        (["--as-shown"], "only after launch"),
        (["--format", "dicom"], "C004/motion: DICOM cannot hold"),
    ],
)
def test_a_refused_export_writes_and_records_nothing(draft, tmp_path, options, message):
    sheared_affine = np.array([[4, 2, 0, 0], [0, 4, 0, 0], [0, 0, 5, 0], [0, 0, 0, 1.0]])
    add_case(draft.study, "C004", motion=Volume(make_head_volume().voxels, sheared_affine, "CT"))
    with pytest.raises(CommandError, match=message):
        export_images(tmp_path / "images", *options)
    assert not list(tmp_path.iterdir())
    assert not draft.study.events.filter(action=audit.Action.IMAGES_EXPORTED).exists()


def test_files_are_not_overwritten_and_a_failed_export_leaves_none(draft, tmp_path):
    export_images(tmp_path, "--arm", "motion")
    expected_files = list_files(tmp_path)
    with pytest.raises(CommandError, match=r"motion\.nii\.gz exists"):
        export_images(tmp_path)
    image_export = export.plan_image_export(draft.study, export.ImageOptions(arm_keys=["corrected"]))
    get_series("C003").delete()
    with pytest.raises(InputError, match="C003/corrected was deleted during the export"):
        export.export_to_directory(image_export, tmp_path)
    assert list_files(tmp_path) == expected_files


def test_the_api_streams_a_zip_and_refuses_unknown_parameters(study_fixture, client):
    url = f"/api/studies/{study_fixture.study.id}/images.zip"
    client.force_login(study_fixture.reader)
    assert client.get(url).status_code == 404
    client.force_login(study_fixture.statistician)
    assert "parameter 'as-shown'" in client.get(url, {"as-shown": "true"}).json()["detail"]
    assert "expected true or false" in client.get(url, {"as_shown": "no"}).json()["detail"]
    response = client.get(url, {"arm": "motion", "cases": "C002, C003", "format": "dicom"})
    with zipfile.ZipFile(io.BytesIO(b"".join(response.streaming_content))) as archive:
        assert archive.testzip() is None
        assert len(archive.namelist()) == 2 * (6 + 1)
        assert pydicom.dcmread(archive.open("C003/motion/0006.dcm")).PatientID == "C003"
    assert study_fixture.study.events.get(action=audit.Action.IMAGES_EXPORTED).user == study_fixture.statistician
