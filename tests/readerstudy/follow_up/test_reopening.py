from analysis import history, plans, runs
from readerstudy.core import audit
from readerstudy.members import membership
from readerstudy.reading.sessions import end_reading, get_session_state
from readerstudy.records.integrity import verify_study
from tests.factories import create_user, finish_session, finish_study, get_session


def test_a_view_of_results_is_recorded_if_all_answers_are_drawn(study_fixture):
    study = study_fixture.study
    get_session(study_fixture.reader).reads.first().annotation_sets.create(item=study.items.first(), version=1)
    history.record_results_view(study, study_fixture.statistician, "shapes.csv")
    assert study.events.get(action=audit.Action.RESULTS_VIEWED).detail["early"]


def test_a_study_that_ended_early_reopens_for_the_new_reader_alone(study_fixture, client):
    study, user = study_fixture.study, study_fixture.coordinator
    client.force_login(user)
    url, body = f"/api/studies/{study.id}/reopen/", {"name": "Third", "reason": "A referee asked"}
    assert "Only a finished" in client.post(url, body, content_type="application/json").json()["detail"]
    finish_session(get_session(study_fixture.reader))
    end_reading(study, user)
    study.refresh_from_db()
    history.record_results_view(study, user, "report.html")

    link = client.post(url, body, content_type="application/json").json()["link"]
    new_reader = create_user("third")
    membership.accept_invitation(link.split("/")[-2], new_reader)
    assert get_session_state(get_session(study_fixture.readers[1])) == "closed"
    assert get_session_state(get_session(new_reader)) == "open"
    finish_study(study_fixture)
    assert study.state == "finished"

    context = runs.build_report_context(runs.get_or_create_run(study, user, plans.get_current_plan(study)))
    assert set(context.dataset.ratings.readers) == {"R1", "R3"}
    assert any("reopened for another reader after results had been seen" in text for text in context.cautions)
    assert [text for _, text in context.history if "finished read" not in text][-3:-1] == [
        "Reading ended.",
        "coordinator reopened the study for R3, after results had been seen. Reason: A referee asked",
    ]
    assert verify_study(study) == []
