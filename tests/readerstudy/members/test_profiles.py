import csv
import io

from analysis import case_tables, plans, runs
from readerstudy.members import membership
from readerstudy.models import Patient
from tests.factories import finish_session, get_session


def read_rows(content):
    return list(csv.DictReader(io.StringIO(content.decode("utf-8-sig"))))


def test_a_reader_gives_a_profile_when_joining_and_a_coordinator_corrects_it(draft, client):
    study = draft.study
    membership.add_member(study, name="First", role="reader", actor=draft.coordinator, site="North Hospital")
    reader = membership.add_member(study, name="Second", role="reader", actor=draft.coordinator, speciality="Neuro")
    url = f"/join/{membership.create_invitation_token(reader)}/"
    account = {"username": "second", "password1": "a long passphrase", "password2": "a long passphrase"}
    assert "less than or equal to 70" in client.post(url, account | {"experience_years": 2010}).text
    assert client.post(url, account | {"site": "north  hospital", "experience_years": 0}).status_code == 302
    reader.refresh_from_db()
    assert (reader.site, reader.speciality, reader.experience_years) == ("North Hospital", "Neuro", 0)

    client.force_login(draft.coordinator)
    page_url = f"/studies/{study.id}/people/{reader.id}/profile/"
    version = client.get(page_url).context["version"]
    api_url = f"/api/studies/{study.id}/members/{reader.id}/profile/"
    reply = client.patch(api_url, {"experience_years": 12}, content_type="application/json").json()
    assert (reply["site"], reply["experience_years"]) == ("North Hospital", 12)
    assert "Nothing was saved" in client.post(page_url, {"site": "South", "based_on": version}, follow=True).text
    assert study.events.last().detail == {"reader": "R4", "experience_years": 12}


def test_exports_have_profiles_case_uids_and_patients(study_fixture):
    study = study_fixture.study
    finish_session(get_session(study_fixture.reader))
    assert "patient" not in read_rows(case_tables.build_case_csv(study))[0]
    study.members.filter(number=1).update(site="North", experience_years=0)
    study.cases.filter(label="C001").update(patient=Patient.objects.create(id_hash="a", name_check="01"))
    study.cases.filter(label="C003").update(patient=Patient.objects.create(id_hash="a", birth_check="02"))
    run = runs.get_or_create_run(study, study_fixture.statistician, plans.get_current_plan(study))

    rows = read_rows(runs.build_run_file(run, "ratings.csv"))
    assert {(row["reader_site"], row["reader_experience_years"]) for row in rows} == {("North", "0")}
    assert "reader_speciality" not in rows[0]
    assert len({(row["case"], row["case_uid"]) for row in rows}) == len({row["case_uid"] for row in rows}) == 3
    first, second, third = (row["patient"] for row in read_rows(runs.build_run_file(run, "cases.csv")))
    assert first == third != second
