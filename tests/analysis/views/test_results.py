import gzip
import hashlib
import io
from dataclasses import replace
from uuid import uuid4

import pytest
from django.core.management import call_command
from django.urls import reverse

from analysis import plans, runs
from analysis.models import Run
from analysis.report.files import FILE_BUILDERS, MANUSCRIPT_FILE
from readerstudy.core import audit
from readerstudy.jobs import job_queue
from readerstudy.launch import launching
from readerstudy.models import Series
from readerstudy.records import integrity
from tests.factories import create_study_fixture, get_session, score_read
from tests.pages import collapse_whitespace


def build_results_url(study_fixture):
    return reverse("analysis:results", args=[study_fixture.study.id])


def get_file(client, name):
    run = Run.objects.first()
    return client.get(reverse("analysis:file", args=[run.study_id, run.id, name]))


def test_the_downloads_equal_the_command_output_for_the_downloaded_ratings(client, finished_study, tmp_path):
    client.get(build_results_url(finished_study))
    for name in ("ratings.csv", "cases.csv", "measures.csv", "run.json"):
        (tmp_path / name).write_bytes(get_file(client, name).content)
    options = {"out": tmp_path / "out", "cases": tmp_path / "cases.csv", "plan": tmp_path / "run.json"}
    options["measures"] = tmp_path / "measures.csv"
    call_command("analyze", tmp_path / "ratings.csv", stdout=io.StringIO(), **options)
    for name in ("results.csv", "run.json"):
        assert get_file(client, name).content == (tmp_path / "out" / name).read_bytes()
    sha256 = hashlib.sha256((tmp_path / "ratings.csv").read_bytes()).hexdigest()
    assert get_file(client, "run.json").json()["ratings_sha256"] == sha256
    assert f"Ratings file, SHA-256</td><td>{sha256}" in (tmp_path / "out/report.html").read_text()
    assert len((tmp_path / "ratings.csv").read_text().splitlines()) == 1 + 2 * 4 * 3 * 12
    assert get_file(client, "answers.csv").content.count(b"\n") == 1 + 2 * 4 * 3 * 12


def test_a_lost_lesion_links_to_its_arms_side_by_side(client, finished_study):
    page = client.get(build_results_url(finished_study)).text
    link = reverse("readerstudy:case", args=[finished_study.study.id, "C001"])
    assert f'<td>Lesion lost</td><td><a href="{link}">C001</a></td><td>Subdural hematoma</td>' in page
    assert "lost 8 true lesions" in page
    assert client.get(link).status_code == 200


def test_readers_and_members_of_other_studies_cannot_access_results(client, finished_study):
    client.get(build_results_url(finished_study))
    run, other_study = Run.objects.get(), create_study_fixture("other-", case_count=1, launch=False)
    urls = [
        build_results_url(finished_study),
        reverse("analysis:plan", args=[run.study_id]),
        reverse("analysis:case_table", args=[run.study_id]),
        reverse("analysis:run", args=[run.study_id, run.id]),
        reverse("analysis:run", args=[other_study.study.id, run.id]),
        *(reverse("analysis:file", args=[run.study_id, run.id, name]) for name in FILE_BUILDERS | runs.STORED_FILES),
    ]
    finished_study.reader.is_superuser = True
    finished_study.reader.save()
    for user in (finished_study.reader, other_study.statistician):
        client.force_login(user)
        assert {client.get(url).status_code for url in urls} == {404}
        assert client.post(build_results_url(finished_study)).status_code == 404
        assert client.post(reverse("analysis:repeat", args=[run.study_id, run.id])).status_code == 404


def test_an_interim_analysis_requires_confirmation_and_is_recorded_in_the_report(client, study_fixture):
    score_read(get_session(study_fixture.reader).reads.first())
    client.force_login(study_fixture.coordinator)
    assert "1 of 18 reads are done" in client.get(build_results_url(study_fixture)).text
    assert not Run.objects.exists()

    page = client.post(build_results_url(study_fixture), follow=True).text
    assert "Interim results, from 1 of 18 reads" in page
    assert "No conclusion can be drawn" in page
    names = (FILE_BUILDERS | runs.STORED_FILES).keys() - {MANUSCRIPT_FILE}  # See tests/analysis/manuscript.
    assert {get_file(client, name).status_code for name in names} == {200}

    study_fixture.study.state = "finished"
    study_fixture.study.save()
    client.get(build_results_url(study_fixture))
    report = get_file(client, "report.html").text
    assert "Results were seen before reading ended (1 look)" in report
    assert "coordinator saw the results before reading had ended, at 1 of 18 reads." in report


@pytest.mark.parametrize("launch", [False, True])
def test_a_study_without_scores_shows_a_notice(client, db, launch):
    study_fixture = create_study_fixture(case_count=1, launch=launch)
    client.force_login(study_fixture.statistician)
    assert "has been saved yet" in client.post(build_results_url(study_fixture)).text


def test_unchanged_scores_reuse_one_run_whose_results_are_reproducible(client, finished_study):
    client.get(build_results_url(finished_study))
    client.get(build_results_url(finished_study))
    run = Run.objects.get()
    repeat_url = reverse("analysis:repeat", args=[run.study_id, run.id])
    assert "every number is the same" in client.post(repeat_url, follow=True).text

    modified_results = gzip.decompress(run.results).replace(
        b"design,all,all,all,readers,2.0", b"design,all,all,all,readers,3.0"
    )
    Run.objects.update(results=gzip.compress(modified_results), versions={"readerstudy": "older"})
    page = client.post(repeat_url, follow=True).text
    assert "1 of the results differ" in page
    assert "first made with other versions" in page


def test_a_simulated_study_is_labelled_on_the_page_and_in_its_files(client, db, study_finisher):
    study_fixture = study_finisher(create_study_fixture(case_count=1, reader_count=1, simulated=True))
    assert "The scores are simulated" in client.get(build_results_url(study_fixture)).text
    for name in ("ratings.csv", "answers.csv", "results.csv", "report.html"):
        response = get_file(client, name)
        assert b"simulated" in response.content
        assert f"simulated-{name}" in response["Content-Disposition"]


def test_a_study_with_no_lesion_item_and_no_reference_arm_compares_quality(client, db, study_finisher):
    study_fixture = create_study_fixture(case_count=4, launch=False)
    study_fixture.study.items.filter(role="lesion").delete()
    Series.objects.filter(arm__key="reference").delete()
    study_fixture.study.arms.filter(key="reference").delete()
    job_queue.run_job(launching.enqueue_launch(study_fixture.study, study_fixture.coordinator).id)
    page = client.get(build_results_url(study_finisher(study_fixture))).text
    assert "The primary endpoint is mean score for overall quality" in page
    assert "Lesion detection" not in page


def test_the_report_has_the_phantom_checks_of_the_models_used(client, finished_study):
    assert "ACR phantom checks" not in client.get(build_results_url(finished_study)).text
    original = Series.objects.filter(arm__key="motion").first()
    Series.objects.filter(arm__key="corrected").update(made_from=original, provenance={"model_sha256": "ab" * 32})
    report = get_file(client, "report.html").text
    assert "ACR phantom checks" in report
    assert "abababab" in report


def test_an_old_run_lists_no_later_event_and_the_list_states_what_changed(client, finished_study):
    client.get(build_results_url(finished_study))
    first_run, study = Run.objects.get(), finished_study.study
    amended_plan = replace(plans.get_current_plan(study), margin=0.07)
    plans.change_plan(
        study,
        finished_study.statistician,
        amended_plan,
        base_version=plans.get_latest_version_number(study),
        reason="A reviewer",
    )
    page = client.get(build_results_url(finished_study)).text
    assert "Reason: A reviewer" in page
    assert "Run 2</a>" in page
    assert "<td>Plan: margin from none to 0.07</td>" in page
    old_page = client.get(reverse("analysis:run", args=[study.id, first_run.id])).text
    assert "Run 1, made" in old_page
    assert "frozen at launch" in old_page
    assert "Reason: A reviewer" not in old_page


def test_the_tamper_check_covers_every_input_and_result_of_a_stored_run(client, finished_study):
    study, expected = finished_study.study, ["The stored list of analysis runs differs from the trail."]
    for _ in range(2):
        client.get(build_results_url(finished_study))
        audit.record(audit.Action.EXPORT_DOWNLOADED, study=study, user=None)
    assert integrity.verify_study(study) == []
    run = Run.objects.get()
    modifications = dict.fromkeys(["ratings", "cases", "results"], gzip.compress(b"case\n"))
    for name, value in (modifications | {"plan": run.plan | {"alpha": 0.5}, "current_as_of": 0}).items():
        Run.objects.update(**{name: value})
        assert integrity.verify_study(study) == expected
        run.save()
    Run.objects.all().delete()
    client.get(build_results_url(finished_study))
    assert integrity.verify_study(study) == expected


def test_a_late_amendment_is_reported_to_the_reader_and_the_staff(client, finished_study):
    read = get_session(finished_study.reader).reads.first()
    client.force_login(finished_study.reader)
    body = {"item": "sharpness", "value": 3, "base_version": 1, "request_id": str(uuid4())}
    response = client.post(reverse("readerstudy:api-answers", args=[read.id]), body, "application/json")
    assert (response.status_code, "is not analysed" in response.json()["detail"]) == (423, True)

    client.force_login(finished_study.coordinator)
    overview = collapse_whitespace(client.get(reverse("readerstudy:study", args=[finished_study.study.id])))
    assert "1 answer arrived after the session had closed, and is not analysed" in overview
    case_label = read.case.label
    assert (
        f"R1 sent an answer for case {case_label} (Sharpness) after"
        in client.get(build_results_url(finished_study)).text
    )
    export = client.get(reverse("readerstudy:export", args=[finished_study.study.id, "late-answers"])).text
    assert f"R1,1,{case_label},{read.arms[0].key},sharpness,3," in export
