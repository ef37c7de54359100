import re
import sys

import pytest
import requests

from tests import server
from tests.readerstudy.site import small_demo

pytestmark = pytest.mark.slow


def create_logged_in_session(site, username):
    session = requests.Session()
    session.get(f"{site.url}/login/")
    password = re.search(rf"{username} +(\S+)", site.startup_output)[1]
    form = {"username": username, "password": password, "csrfmiddlewaretoken": session.cookies["csrftoken"]}
    session.post(f"{site.url}/login/", form)
    return session


def get_studies_by_state(site, session):
    return {study["state"]: study for study in session.get(f"{site.url}/api/studies/").json()["results"]}


@pytest.mark.extended
def test_the_demo_has_an_open_study_and_simulated_results_and_restarts_with_new_passwords(tmp_path):
    with server.start_command(tmp_path, "demo", program=[sys.executable, small_demo.__file__]) as site:
        statistician = create_logged_in_session(site, "demo-statistician")
        studies_by_state = get_studies_by_state(site, statistician)
        results = statistician.get(f"{site.url}/studies/{studies_by_state['finished']['id']}/results/").text
        assert "The scores are simulated" in results
        assert list(get_studies_by_state(site, create_logged_in_session(site, "demo-reader"))) == ["open"]
    with server.start_command(tmp_path, "demo") as restarted_site:
        assert (
            get_studies_by_state(restarted_site, create_logged_in_session(restarted_site, "demo-statistician"))
            == studies_by_state
        )
        assert re.search(r"demo-reader +\S+", restarted_site.startup_output)[0] not in site.startup_output
