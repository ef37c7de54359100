import re

from analysis import plans, runs
from readerstudy.models import Study
from tests.factories import create_user, join_study
from tests.routes import iter_study_requests

# `verify` and `repeat` only recompute and compare. The other POST routes ignore the method.
AUTHORIZED_REQUESTS = re.compile(
    r"GET (readerstudy:((api-)?(study|protocol|export)|records|api-events|api-verify)"
    r"|analysis:(results|run|file|api-runs|api-file))"
    r"|POST (readerstudy:(verify|study|protocol|export|records)|analysis:repeat)"
)


def log_in_reviewer(client, study):
    client.force_login(join_study(study, create_user("guest"), "reviewer").user)


def test_a_reviewer_can_only_read_the_results_and_records_of_a_finished_study(finished_study, client):
    study = finished_study.study
    run = runs.get_or_create_run(study, finished_study.statistician, plans.get_current_plan(study))
    log_in_reviewer(client, study)
    mismatches = {}
    for route, method, path in iter_study_requests(study, run_id=run.id):
        status_code = client.generic(method, path).status_code
        if (status_code < 400) != bool(AUTHORIZED_REQUESTS.fullmatch(f"{method} {route}")):
            mismatches[route, method] = status_code
    assert mismatches == {}
    assert study.runs.count() == 1


def test_a_reviewer_sees_no_results_while_reading_is_open(finished_study, client):
    study = finished_study.study
    log_in_reviewer(client, study)
    page = client.get(f"/studies/{study.id}/", follow=True).text
    assert "Conclusion" in page
    assert f"/studies/{study.id}/cases/" not in page
    Study.objects.update(state=Study.State.OPEN)
    assert "when reading has ended" in client.get(f"/studies/{study.id}/").text
    assert client.get(f"/studies/{study.id}/results/{study.runs.get().id}/").status_code == 404
    assert client.get(f"/studies/{study.id}/records/").status_code == 404
