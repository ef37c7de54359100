import csv
import io
import struct
from types import SimpleNamespace
from uuid import uuid4

import pytest
from django.core.management import CommandError, call_command
from django.db import connection
from django.urls import reverse

from analysis import plans, runs
from imaging.sources import iter_source_files
from readerstudy.cases import case_operations
from readerstudy.cases.case_tables import uploads
from readerstudy.cases.case_tables.columns import ColumnChoices
from readerstudy.cases.erased import ERASED_PATIENT_MESSAGE, ErasedIndex
from readerstudy.cases.identity import Identity
from readerstudy.cases.importing import batches, flow, scanning
from readerstudy.cases.importing.local import import_from_path
from readerstudy.cases.importing.staging import Staging
from readerstudy.cases.patients import assign_patient
from readerstudy.common.errors import InputError
from readerstudy.core import compaction, storage
from readerstudy.core.patient_groups import find_same_patient_cases
from readerstudy.design import studies
from readerstudy.erasure import patients
from readerstudy.follow_up.copying import create_follow_up, create_rehearsal
from readerstudy.jobs import job_queue
from readerstudy.launch.launching import get_launch_errors
from readerstudy.members import membership
from readerstudy.models import Case, CaseValue, ImportBatch, Job, Patient, Read, Series
from readerstudy.reading.answers import save_answer
from readerstudy.reading.sessions import get_session_state
from readerstudy.records import exports, integrity
from readerstudy.records.images.export import ImageOptions, plan_image_export
from tests.dicom_files import save_nifti, save_scan
from tests.factories import (
    PASSWORD,
    add_case,
    create_study_fixture,
    create_user,
    finish_session,
    finish_study,
    get_session,
    make_head_volume,
    score_read,
    start_launch,
)
from tests.readerstudy.erasure.byte_search import find_planted_values

pytestmark = pytest.mark.postgresql

ARMS = ("motion", "corrected", "reference")


def erase(case, user):
    keys = [consequence.key for consequence in patients.describe_patient_erasure(case, user)]
    return patients.erase_patient(case, user, acknowledged=keys)


def save_patient_scans(directory, name, first_seed, patient_id, **elements):
    for index, arm in enumerate(ARMS):
        save_scan(directory / name / arm, first_seed + index, patient_id, **elements)
    return directory


def upload_case_table(study, user, text, **options):
    upload = uploads.Upload(text.encode(), "cases.csv", ColumnChoices({"site": "subgroup"}), **options)
    uploads.save_upload(study, user, upload, digest=uploads.build_preview(study, upload).digest)


def save_note(read, item, value):
    save_answer(read, item=item, value=value, base_version=0, request_id=uuid4())


def parse_csv(content):
    return list(csv.DictReader(io.StringIO(content.decode("utf-8-sig"))))


def stage_import(study, user, directory):
    batch = batches.create_batch(study, user)
    scanning.scan_import_files(study, Staging(batch.id), list(iter_source_files(directory)), None, lambda *_: None)
    batches.set_state(batch, ImportBatch.State.PREVIEW)
    return batch


@pytest.fixture
def planted(transactional_db, tmp_path):
    """A finished study with a run, another user's draft and an open import. Each has the patient "Zorblat"."""
    fixture = create_study_fixture(case_count=2, reader_count=1, launch=False, washout_days=0)
    study, user = fixture.study, fixture.coordinator
    scans = save_patient_scans(tmp_path / "first", "zorblat", 50, "Zorblat", PatientName="Zorblat^Ann")
    case = study.cases.get(label=import_from_path(study, scans).links[0].label)
    Case.objects.filter(id=case.id).update(age=61.234567, feedback="planted-feedback")
    rows = f"case,sdh,site\nC001,0,north\nC002,1,north\n{case.label},1,planted-site\n"
    upload_case_table(study, user, rows, match_by="label")
    plan = plans.get_current_plan(study)
    plans.change_plan(
        study,
        user,
        type(plan).from_dict(plan.to_dict() | {"subgroups": ["site"]}),
        base_version=plans.get_latest_version_number(study),
    )
    case_operations.exclude_case(case, user, reason="planted-reason")
    case_operations.include_case(case, user)
    job_queue.run_job(start_launch(study, user).id)
    study.refresh_from_db()
    read = get_session(fixture.reader).reads.get(case=case)
    save_note(read, "comment", "planted-comment")
    save_note(read, "marks", [{"item": "sdh", "slice": 1, "row": 3.47, "column": 4.83}])
    finish_study(fixture, lambda read, item: 1 + (read.position + item.position) % 5)
    run = runs.get_or_create_run(study, user, plans.get_current_plan(study))

    other_user = create_user("other", may_create_studies=True)
    other_study = studies.create_study(other_user, name="Confidential trial")
    later_scans = save_patient_scans(tmp_path / "later", "z", 60, "Zorblat", PatientName="Zorblat^Ann")
    import_from_path(other_study, later_scans)
    pending_study = studies.create_study(other_user, name="Confidential plan")
    upload_case_table(
        pending_study, other_user, "case,site\nZorblat,planted-pending\nP2,south\n", match_by="patient_id"
    )
    batch = stage_import(pending_study, other_user, scans)

    series = case.series.first()
    values = {
        "voxels": storage.load_volume(series.image).voxels[2].tobytes(),
        "other study's voxels": storage.load_volume(other_study.cases.get().series.first().image).voxels[2].tobytes(),
        "display voxels": storage.load_volume(series.display).voxels[2].tobytes(),
        "packed slices": storage.get_frames_path(series.display["frames"]).read_bytes()[:300],
        "thumbnail": Staging(batch.id).get_thumbnail_path(0).read_bytes(),
        "name": "Zorblat",
    }
    if connection.vendor == "sqlite":
        values |= {text: f"planted-{text}" for text in ("feedback", "site", "reason", "comment", "pending")}
        values |= {"age": struct.pack(">d", 61.234567), "age in a run": "61.23457", "mark": '"row": 3.47'}
        values |= {"case id": case.id.hex, "fingerprint": series.fingerprint, "file hash": series.image["sha256"]}
        values |= {"patient hash": case.patient.id_hash, "source hash": case.source_hash, "run hash": run.inputs_hash}
    return SimpleNamespace(**vars(fixture), case=case, run=run, other_study=other_study, values=values, scans=scans)


def test_no_planted_value_remains_in_the_home_directory(planted, home, client, caplog, tmp_path):
    study, case = planted.study, planted.case
    assert find_planted_values(home, planted.values) == set(planted.values)
    client.force_login(planted.coordinator)
    url = reverse("readerstudy:api-erasure", args=[study.id, case.label])
    preview = client.get(url)
    assert "3 volumes, 36 answers and 1 mark" in preview.text
    assert "Confidential" not in preview.text
    body = {"password": PASSWORD, "acknowledged": [entry["key"] for entry in preview.json()["consequences"]]}

    response = client.post(url, body, content_type="application/json")

    assert response.json() == {"cases": [{"study": str(study.id), "case": case.label}], "is_cleanup_pending": False}
    assert find_planted_values(home, planted.values) == set()
    assert caplog.records == []
    assert (planted.other_study.cases.count(), Patient.objects.count()) == (0, 0)
    assert CaseValue.objects.filter(case=None).get().value == "south"
    for any_study in type(study).objects.all():
        assert integrity.verify_study(any_study) == []
    for series in Series.objects.all():
        storage.load_volume(series.display)
    stages = flow.compute_stages(study)
    assert [(stage.count, stage.excluded) for stage in stages] == [(3, {"Patient erased": 1}), (2, {})]

    planted.run.refresh_from_db()
    for name in runs.STORED_FILES:
        content = runs.build_run_file(planted.run, name)
        assert case.label not in {row.get("case") for row in parse_csv(content)}
        assert len(parse_csv(content)) >= 2
        assert b"planted" not in content
        assert b"61.23" not in content
    page = client.get(reverse("analysis:run", args=[study.id, planted.run.id])).text
    assert f"This run can no longer be reproduced: the data of {case.label} were erased" in page
    assert client.get(reverse("analysis:api-runs", args=[study.id])).json()["results"][0]["erased_cases"] == [
        case.label
    ]
    new_page = client.get(reverse("analysis:results", args=[study.id])).text
    assert f"coordinator erased the patient of case {case.label}" in new_page
    assert "This run can no longer" not in new_page

    new_scans = save_patient_scans(tmp_path / "new", "renamed", 70, "Zorblat", PatientName="Zorblat^Ann")
    save_patient_scans(new_scans, "same id", 80, "Zorblat", PatientName="Other^Person")
    save_patient_scans(new_scans, "anonymised", 50, "X1")
    result = import_from_path(planted.other_study, new_scans)
    assert {link.case for link in result.links} == {"same id"}
    assert [plan.notices for plan in result.plans if plan.is_erased] == [[ERASED_PATIENT_MESSAGE]] * 2
    with pytest.raises(InputError, match="has been erased"):
        import_from_path(planted.other_study, planted.scans, as_new=["zorblat"])


def test_a_wrong_password_or_a_stale_preview_erases_nothing(study_fixture, client):
    study = study_fixture.study
    client.force_login(study_fixture.coordinator)
    api_url, page_url = (
        reverse(f"readerstudy:{name}", args=[study.id, "C001"]) for name in ("api-erasure", "erase-patient")
    )
    keys = [entry["key"] for entry in client.get(api_url).json()["consequences"]]

    def post(**body):
        return client.post(api_url, body, content_type="application/json")

    assert post(acknowledged=keys).status_code == 400
    assert post(password="wrong", acknowledged=keys).json() == {"detail": "The password is incorrect."}
    assert "The password is incorrect." in client.post(page_url, {"password": "wrong", "acknowledged": keys}).text
    assert post(password=PASSWORD).status_code == 409
    add_case(studies.create_study(study_fixture.coordinator, name="Second"), "C009", motion=make_head_volume(0))
    assert "C009" in post(password=PASSWORD, acknowledged=keys).json()["detail"]
    assert "the study has changed" in client.post(page_url, {"password": PASSWORD, "acknowledged": keys}).text
    for _ in range(10):
        post(password="wrong")
    assert "Too many attempts" in post(password=PASSWORD, acknowledged=keys).text
    assert Case.objects.count() == 4


def test_reading_washout_and_the_schedule_continue_after_an_erasure(study_fixture, client):
    study, reader, user = study_fixture.study, study_fixture.reader, study_fixture.coordinator
    session = get_session(reader)
    erased_read = session.reads.first()
    score_read(erased_read)
    label = erased_read.case.label
    expected_rows = [row for row in parse_csv(exports.export_csv(study, "schedule", user)) if row["case"] != label]

    erase(erased_read.case, user)

    assert parse_csv(exports.export_csv(study, "schedule", user)) == expected_rows
    client.force_login(reader)
    answer = {"item": "sdh", "value": 1, "base_version": 1, "request_id": str(uuid4())}
    answers_url = reverse("readerstudy:api-answers", args=[erased_read.id])
    assert client.post(answers_url, answer, content_type="application/json").status_code == 410
    page = client.get(reverse("readerstudy:read", args=[erased_read.id]), follow=True)
    assert "taken that case out of the study" in page.text
    next_read = client.get(reverse("readerstudy:api-read", args=[session.reads.first().id])).json()
    assert (next_read["position"], next_read["count"], next_read["previous"]) == (1, 2, None)
    client.force_login(study_fixture.readers[1])
    assert client.post(answers_url, answer, content_type="application/json").status_code == 404

    finish_session(session)
    assert get_session_state(get_session(reader, 2)) == "washout"

    def list_arms(member):
        return {
            (read.session.number, read.case.label, read.arms[0].key)
            for read in Read.objects.filter(session__reader=member)
        }

    member = reader.memberships.get()
    assert list_arms(membership.replace_reader(member, name="New", actor=user)) == list_arms(member)
    finish_study(study_fixture)
    assert study.state == "finished"
    assert integrity.verify_study(study) == []


def test_a_run_of_only_erased_cases_explains_why_it_has_no_results(study_fixture, client):
    study, read = study_fixture.study, get_session(study_fixture.reader).reads.first()
    score_read(read)
    run = runs.get_or_create_run(study, study_fixture.coordinator, plans.get_current_plan(study))
    erase(read.case, study_fixture.coordinator)
    client.force_login(study_fixture.coordinator)
    assert "can no longer be reproduced" in client.get(reverse("analysis:run", args=[study.id, run.id])).text
    assert client.get(reverse("analysis:file", args=[study.id, run.id, "report.html"])).status_code == 302


def test_cases_are_matched_by_copy_declaration_scan_and_confirmed_identity(draft, client):
    user, other_user = draft.coordinator, create_user("other")
    own_study, other_study = studies.create_study(user, name="Own"), studies.create_study(other_user, name="Other")
    case = draft.study.cases.get(label="C001")
    assign_patient(case, [Identity("id", name_check="aa")])
    upload_case_table(draft.study, user, "case,site\nC001,x\nC002,x\nC003,y\n", match_by="label")
    draft.study.case_columns.update(name="patient")
    for study, label, identity in (
        (other_study, "same name", Identity("id", "aa", "bb")),
        (other_study, "other name", Identity("id", "cc")),
        (other_study, "id only", Identity("id")),
        (own_study, "reviewed id only", Identity("id")),
    ):
        volume = make_head_volume(100 + Case.objects.count())
        assign_patient(add_case(study, label.replace(" ", "-"), motion=volume), [identity])
    add_case(other_study, "same-scan", motion=make_head_volume(0))
    Case.objects.create(study=other_study, label="copy", uid=case.uid)

    result = erase(case, user)

    assert {erased.label for erased in result.cases} == {"C001", "C002", "reviewed-id-only"}
    assert set(Case.objects.values_list("label", flat=True)) == {"C003", "other-name", "id-only"}
    client.force_login(other_user)
    assert "the same id as id-only" in client.get(reverse("readerstudy:cases", args=[other_study.id])).text
    error = "same id as id-only has been erased"
    assert error in " ".join(get_launch_errors(other_study))
    with pytest.raises(InputError, match=error):
        create_rehearsal(other_study, other_user)
    with pytest.raises(InputError, match=error):
        plan_image_export(other_study, ImageOptions())
    client.post(reverse("readerstudy:other-patient", args=[other_study.id, "id-only"]))
    assert client.post(f"/api/studies/{other_study.id}/cases/id-only/other-patient/").status_code == 400
    assert error not in " ".join(get_launch_errors(create_rehearsal(other_study, other_user)))


def test_blank_scans_and_a_shared_atlas_do_not_link_patients(draft):
    study, volume = draft.study, make_head_volume(99)
    atlas_type = study.series_types.create(name="Atlas", windows=[], position=1, common=True)
    blank_type = study.series_types.create(name="Blank", windows=[], position=2)
    for series_type, shared_volume in (
        (atlas_type, volume),
        (blank_type, volume.replace_voxels(volume.voxels * 0 - 1000)),
    ):
        fields = case_operations.save_series_volume(shared_volume)
        for case in study.cases.all():
            case.series.create(arm=study.arms.first(), series_type=series_type, **fields)
    assert [case.label for case in erase(study.cases.first(), draft.coordinator).cases] == ["C001"]


def test_only_a_derived_series_that_is_unique_to_its_case_identifies_the_patient(draft):
    study, user = draft.study, draft.coordinator
    constant_output = case_operations.save_series_volume(make_head_volume(99))
    aided_arm = study.arms.create(key="aided", name="Aided", overlay="separate", images_from="corrected", position=3)
    for case in study.cases.all():
        input_series = case.series.get(arm__key="motion")
        case.series.exclude(id=input_series.id).update(made_from=input_series, provenance={"seed": 7})
        case.series.filter(arm__key="corrected").update(**constant_output)
        case.series.create(arm=aided_arm, series_type=input_series.series_type, **constant_output)  # As launch adds it.
    case = study.cases.get(label="C001")
    unique_fingerprint = case.series.get(arm__key="reference").fingerprint
    follow_up = create_follow_up(study, user, name="Without the input", arms=["corrected"])
    create_follow_up(study, user, name="One case", labels=["C001"])

    assert find_same_patient_cases(study, [case.id], follow_up) == {follow_up.cases.get(label="C001").id}
    assert [erased.label for erased in erase(case, user).cases] == ["C001"] * 3
    assert ErasedIndex().contains_any_scan([unique_fingerprint])
    assert not ErasedIndex().contains_any_scan([constant_output["fingerprint"]])


def test_the_command_erases_a_nifti_case_after_confirmation_and_its_label_is_not_reused(draft, tmp_path, monkeypatch):
    study = draft.study
    save_nifti(tmp_path / "first/head7/motion.nii", 1)
    label = import_from_path(study, tmp_path / "first").links[0].label
    series_id = str(study.cases.get(label=label).series.get().id)
    job_queue.enqueue_job(Job.Kind.CORRECT, "Correct", study=study, user=None, source=series_id)
    monkeypatch.setattr("readerstudy.core.database.apply_migrations", lambda: None)
    terminal = SimpleNamespace(isatty=lambda: True, readline=io.StringIO(f"no\n{label}\n").readline)
    monkeypatch.setattr("sys.stdin", terminal)
    call_command("erase_patient", "study", label, "--dry-run")
    with pytest.raises(CommandError, match="Nothing was erased"):
        call_command("erase_patient", "study", label)
    assert study.cases.count() == 4

    call_command("erase_patient", "study", label)

    assert (study.cases.count(), study.jobs.count()) == (3, 0)
    for name, seed in (("head7", 2), ("renamed", 1), ("other", 3)):
        save_nifti(tmp_path / f"second/{name}/motion.nii", seed)
    (link,) = import_from_path(study, tmp_path / "second").links
    assert (link.case, link.label != label) == ("other", True)
    upload_case_table(study, draft.coordinator, "case,site\nhead7,x\nother,y\n", match_by="name")
    assert CaseValue.objects.get().value == "y"


@pytest.mark.skipif(connection.vendor != "sqlite", reason="Compaction applies only to SQLite")
def test_maintenance_completes_a_cleanup_that_a_job_or_active_readers_delayed(transactional_db, monkeypatch):
    fixture = create_study_fixture(case_count=1, reader_count=1, launch=False)
    monkeypatch.setattr(compaction, "MAX_IMMEDIATE_VACUUM_BYTES", 0)
    with storage.block_deletion():
        assert erase(fixture.study.cases.get(), fixture.coordinator).is_cleanup_pending
    job_queue.run_maintenance()
    assert (list(storage.get_volumes_directory().iterdir()), compaction.is_compaction_pending()) == ([], True)
    monkeypatch.setattr(compaction, "IDLE_INTERVAL", compaction.IDLE_INTERVAL * 0)
    job_queue.run_maintenance()
    assert not compaction.is_compaction_pending()
