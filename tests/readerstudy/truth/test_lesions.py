import csv
import io
import zipfile

import nibabel
import numpy as np
import pytest
from django.core.files.uploadedfile import SimpleUploadedFile
from django.core.management import call_command
from django.urls import reverse

from analysis import history, plans, runs
from analysis.archive.writing import export_study
from analysis.inputs import analyze_inputs
from analysis.run_inputs import load_inputs
from analysis.stats import analyze, read_lesions, read_marks
from imaging.masks import transform_points
from readerstudy.cases.case_operations import remove_case
from readerstudy.common.errors import InputError
from readerstudy.erasure.patients import describe_patient_erasure, erase_patient
from readerstudy.follow_up.copying import create_follow_up
from readerstudy.models import CaseValue
from readerstudy.records.exports import build_export_csv
from readerstudy.records.integrity import verify_study
from readerstudy.truth.lesions import Truth, load_truths
from readerstudy.truth.scoring import MarkScore, Outcome, score_marks
from readerstudy.truth.uploads import upload_lesions
from tests.factories import finish_study

HEADER = "case,x,y,z,radius\n"
TABLE = HEADER + "C001,88,63,10,4\nC001,50,40,20,4\nC002,,,,\n"
ARM_OFFSETS = {"thin": (0, 0, 0), "moved": (20, 10, 0), "reference": (0, 0, 0)}


def upload_table(study_fixture, text, **options):
    file = SimpleUploadedFile("lesions.csv", text.encode())
    return upload_lesions(
        study_fixture.study, study_fixture.coordinator, table=file, **{"coordinates": "lps"} | options
    )


def build_marks(read, item):
    """Return a hit, a duplicate and a near miss of the first lesion, in the anatomy of the read's own scan."""
    if read.case.label == "C002":
        return []
    series, marks = read.shown_series[0], []
    for point, rating in (((88, 65, 10), 2), ((85, 63, 10), 5), ((88, 63, 15), 3)):
        patient_point = np.add(point, ARM_OFFSETS[series.arm.key])
        voxel = transform_points(patient_point, np.linalg.inv(series.display["to_patient"])).tolist()
        marks.append({"points": [dict(zip(("column", "row", "slice"), voxel, strict=True))], "rating": rating})
    return marks


def read_rows(content):
    return list(csv.DictReader(io.StringIO(content.decode())))


def test_the_nearest_containing_lesion_takes_a_mark_and_keeps_its_highest_rated_one():
    distances = np.array([[2, 1.5], [2.5, 2], [4, 1], [3, 9], [3.01, 9], [2.9, 2.6]])
    assert score_marks([1, 4, 2, 1, 5, 3], distances, [3, 2.5]) == [
        MarkScore(Outcome.DUPLICATE, 2),
        MarkScore(Outcome.HIT, 2),
        MarkScore(Outcome.DUPLICATE, 2),
        MarkScore(Outcome.DUPLICATE, 1),
        MarkScore(Outcome.FALSE),
        MarkScore(Outcome.HIT, 1),
    ]


@pytest.mark.parametrize("grid", ["fit", "native"])
def test_marks_are_scored_alike_in_arms_on_other_grids_and_of_other_acquisitions(create_lesion_study, client, grid):
    study_fixture = create_lesion_study(grid=grid)
    study = study_fixture.study
    upload_table(study_fixture, TABLE)
    client.force_login(study_fixture.statistician)
    case_url = reverse("readerstudy:case-hits", args=[study.id, "C001"])
    assert "when reading has ended" in client.get(case_url).text
    finish_study(study_fixture, build_marks)

    run = runs.get_or_create_run(study, None, plans.get_current_plan(study))
    expected = [("C001", "1", "5"), ("C001", "", "3"), ("C002", "", "")]
    assert sorted(
        (row["arm"], row["case"], row["lesion"], row["rating"])
        for row in read_rows(runs.build_run_file(run, "marks.csv"))
    ) == sorted((arm, *cells) for arm in ARM_OFFSETS for cells in expected)
    lesions_csv = b"case,lesion,weight,item\r\nC001,1,0.5,marks\r\nC001,2,0.5,marks\r\n"
    assert runs.build_run_file(run, "lesions.csv") == lesions_csv
    assert {(row["case"], row["outcome"]) for row in read_rows(build_export_csv(study, "marks"))} == {
        *(("C001", outcome) for outcome in ("hit", "duplicate", "false")),
        ("C002", "no findings"),
        ("C003", "unscored"),
    }
    # One of the two equally weighted lesions outranks the unmarked lesion-free case, and the other ties with it.
    analysis = analyze_inputs(load_inputs(run))
    assert analysis.results.get("mrmc_wafroc", "marks", "moved", "auc").value == 0.75
    marks, lesions = (io.BytesIO(build_export_csv(study, name)) for name in ("marks", "lesions"))
    analysis = analyze(marks=read_marks(marks), lesions=read_lesions(lesions))
    assert analysis.results.get("mrmc_wafroc", "bleed", "moved", "auc").value == 0.75
    cautions = " ".join(history.list_cautions(run))
    assert "lesions of C003 are not known" in cautions
    assert "in C001, lesions were carried" in cautions
    page = client.get(case_url).text
    assert (page.count("R1: hit on lesion 1"), page.count("Lesion 2: missed by R1")) == (3, 3)
    assert "1 hit, 1 miss" in client.get(reverse("readerstudy:hits", args=[study.id])).text


def test_a_change_of_lesions_needs_a_reason_and_is_reported_archived_and_copied(create_lesion_study, client, tmp_path):
    study_fixture = create_lesion_study(analysis_plan={"endpoint": "wafroc"})
    study = study_fixture.study
    upload_table(study_fixture, TABLE, others_are_lesion_free=True)
    assert load_truths(study)["C003", "bleed"] == Truth(False)
    finish_study(study_fixture, build_marks)
    changed_table = "case,lesion,arm,x,y,z,radius\nC001,a,reference,88,63,10,4\nC001,a,moved,108,73,20,4\n"
    with pytest.raises(InputError, match="needs a reason"):
        upload_table(study_fixture, changed_table)
    upload_table(study_fixture, changed_table + "C002,,,88,63,10,4", reason="Follow-up MRI")
    rows = read_rows(build_export_csv(study, "marks"))
    assert {row["arm"] for row in rows if (row["case"], row["outcome"]) == ("C001", "hit")} == {"thin", "reference"}
    record = " ".join(text for _, text in history.list_entries(study))
    assert "changed the lesions of C001. Reason: Follow-up MRI" in record
    assert "Bleed from negative to positive in C002" in record
    client.force_login(study_fixture.statistician)
    page = client.get(reverse("analysis:results", args=[study.id])).text
    assert "Bleed (localised)" in page
    assert "has the results with the earlier lesions" in page
    assert 'value="marks" selected' in client.get(reverse("analysis:plan", args=[study.id])).text
    archive = zipfile.ZipFile(io.BytesIO(b"".join(export_study(study, None, include_images=False))))
    assert {"inputs/marks.csv", "inputs/lesions.csv", "records/lesions.csv"} <= set(archive.namelist())
    assert all(row["description"] for row in read_rows(archive.read("columns.csv")))
    (tmp_path / "study.zip").write_bytes(archive.fp.getvalue())
    (tmp_path / "again.csv").write_bytes(archive.read("inputs/ratings.csv") + b"\r\n")
    call_command("analyze", tmp_path / "study.zip", tmp_path / "again.csv", "--arm-labels", "same", "--out", tmp_path)
    joined_areas, archived_areas = (
        {
            row["arm"]: row["value"]
            for row in read_rows(content)
            if "mrmc_wafroc" in row.values() and row["statistic"] == "auc"
        }
        for content in ((tmp_path / "results.csv").read_bytes(), archive.read("results.csv"))
    )
    assert joined_areas == archived_areas
    assert float(joined_areas["thin"]) == 0.25

    follow_up = create_follow_up(study, study_fixture.coordinator, name="Next", arms=["moved"])
    (position,) = load_truths(follow_up)["C002", "bleed"].lesions[0].positions
    assert (position.arm, position.center) == ("moved", [108, 73, 10])
    remove_case(follow_up.cases.get(label="C001"), study_fixture.coordinator)
    erased_case = study.cases.get(label="C002")
    keys = [consequence.key for consequence in describe_patient_erasure(erased_case, None)]
    erase_patient(erased_case, None, acknowledged=keys)
    assert "C002" not in str([load_truths(study), load_truths(follow_up), study.runs.get().extra_tables])
    assert verify_study(follow_up) == verify_study(study) == []
    CaseValue.objects.filter(case__study=study).update(lesions=None)
    assert verify_study(study) == ["The stored case table differs from the trail."]


def test_tables_and_masks_give_the_same_centre_and_invalid_rows_save_nothing(create_lesion_study, client):
    study_fixture = create_lesion_study(launch=False)
    for text, options, message in [
        (TABLE, {"coordinates": ""}, "row 2: set coordinates to lps"),
        (TABLE, {"coordinates": "ras"}, "outside the Reference scan of C001. It would be inside as LPS"),
        (TABLE + "C003,88,63,28,4", {}, "row 5: the lesion lies outside"),
        (TABLE + "C003,88,63,10,", {}, "needs a radius"),
        (TABLE + "C003,88,,10,4", {}, "has no y"),
        (TABLE + "C001,88,63,10,4", {}, "same position"),
        (TABLE + "C001,,,,", {}, "both a lesion and a row with no position"),
        (TABLE + "C03,,,,", {"others_are_lesion_free": True}, "matches no case"),
        ("case,x,y\nC001,1,2", {}, "needs the columns"),
    ]:
        with pytest.raises(InputError, match=message):
            upload_table(study_fixture, text, **options)
    assert load_truths(study_fixture.study) == {}

    voxels = np.zeros((64, 64, 6), np.uint8)
    voxels[43:46, 31, 2] = voxels[10, 10, 4] = 1
    mask = SimpleUploadedFile("C003_mask.nii", nibabel.Nifti1Image(voxels, np.diag([-2, -2, 5, 1])).to_bytes())
    table = "Case;coordX;coordY;coordZ;column;row;slice;Diameter (mm)\nC001;-88;-62,0;10;;;;6\nC002;;;;44;31;2;6\n"
    client.force_login(study_fixture.coordinator)
    url = reverse("readerstudy:api-lesions", args=[study_fixture.study.id])
    body = {"table": SimpleUploadedFile("lesions.csv", table.encode()), "masks": [mask], "coordinates": "ras"}
    assert client.post(url, body).json() == {"cases": ["C001", "C002", "C003"], "unmatched": []}
    rows = client.get(url).json()
    assert [len(row["lesions"]) for row in rows] == [1, 1, 2]
    for row in rows:
        assert (row["lesions"][0]["positions"][0]["center"], row["lesions"][0]["radius_mm"]) == ([88, 62, 10], 3)
