from analysis import case_tables
from readerstudy.cases.case_tables.uploads import Upload, build_preview, save_upload
from readerstudy.cases.shared_patients import declare_same_patient
from readerstudy.core.patient_groups import list_patient_groups
from readerstudy.design.protocol import apply_protocol
from readerstudy.jobs import job_queue
from readerstudy.launch.schedule import get_schedule
from readerstudy.members import membership
from readerstudy.models import CaseValue, Patient
from readerstudy.records.integrity import verify_study
from tests.factories import start_launch


def list_groups(study):
    return list_patient_groups(study, study.cases.all())


def test_a_case_table_links_cases_without_storing_the_identifier(draft):
    study, user = draft.study, draft.coordinator
    save_upload(study, user, Upload(b"Case,Patient ID\nC001,0071234\nC002,anonymous\nC003,71234\n", "cases.csv"))
    assert list_groups(study) == [["C001", "C003"]]
    assert "71234" not in str(list(CaseValue.objects.values_list("value")))
    preview = build_preview(study, Upload(case_tables.build_case_csv(study), "cases.csv"))
    assert not any(change.values for change in preview.columns)
    assert verify_study(study) == []


def test_a_declaration_extends_or_overrides_the_imported_identity(draft, client):
    study = draft.study
    study.cases.exclude(label="C003").update(patient=Patient.objects.create(id_hash="a"))
    client.force_login(draft.coordinator)

    def declare(label, labels):
        url = f"/api/studies/{study.id}/cases/{label}/patient/"
        return client.put(url, {"same_patient_as": labels}, content_type="application/json").json()

    assert declare("C003", ["C001"]) == {"same_patient_as": ["C001", "C002"]}
    assert declare("C001", []) == {"same_patient_as": []}
    assert list_groups(study) == [["C002", "C003"]]
    assert "C009" in declare("C001", ["C009"])["detail"]
    assert verify_study(study) == []


def test_a_patients_cases_share_group_session_and_arm_also_for_a_later_reader(draft):
    study, user = draft.study, draft.coordinator
    apply_protocol(study, {"groups": 2, "sessions_per_pass": 2}, user)
    case = study.cases.get(label="C001")
    declare_same_patient(case, ["C003"], user)
    job_queue.run_job(start_launch(study, user).id)
    study.refresh_from_db()
    declare_same_patient(case, [], user)
    for name in ("Third", "Fourth"):
        membership.add_member(study, name=name, role="reader", actor=user)
    sessions = [slots for plan in get_schedule(study) for slots in plan.sessions]
    assert sorted(sorted(slot.case for slot in slots) for slots in sessions) == [["C001", "C003"]] * 6 + [["C002"]] * 6
    assert all(len({slot.arms for slot in slots}) == 1 for slots in sessions)
