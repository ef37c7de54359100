import csv
import io

import pytest
from django.urls import reverse

from readerstudy.reading.display_checks import get_latest_display_check
from readerstudy.records.exports import build_export_csv
from readerstudy.records.integrity import verify_study
from tests.factories import finish_session, get_session

REPORT = {
    "missed_greys": [],
    "screen_width": 1920,
    "screen_height": 1080,
    "window_width": 1920,
    "window_height": 950,
    "pixel_ratio": 1.25,
    "renderer": "canvas",
}


@pytest.fixture
def post_report(client, study_fixture):
    client.force_login(study_fixture.reader)
    url = reverse("readerstudy:api-display-check", args=[get_session(study_fixture.reader).id])
    return lambda **changes: client.post(url, REPORT | changes, content_type="application/json")


def test_every_check_is_exported_and_the_overview_shows_the_latest(post_report, client, study_fixture):
    study = study_fixture.study
    assert post_report(window_width=1080, window_height=1800, card_width=309).json() == {"passed": True, "problems": []}
    result = post_report(missed_greys=[255, 0, 0], window_height=584).json()
    assert not result["passed"]
    assert [problem.split(".")[0] for problem in result["problems"]] == [
        "2 of 5 digits were missed",
        "The window is 1920×584, and should be at least 1280×585",
    ]
    rows = csv.DictReader(io.StringIO(build_export_csv(study, "display-checks").decode("utf-8-sig")))
    columns = ("session", "passed", "missed_greys", "screen_width", "pixel_ratio", "diagonal_inches", "renderer")
    assert [[row[column] for column in columns] for row in rows] == [
        ["1", "1", "", "1920", "1.25", "24.0", "canvas"],
        ["1", "0", "0 255", "1920", "1.25", "", "canvas"],
    ]
    assert verify_study(study) == []
    other_session = study.members.filter(role="reader").exclude(user=study_fixture.reader)[0].sessions.first()
    assert get_latest_display_check(other_session) is None

    client.force_login(study_fixture.coordinator)
    overview = client.get(reverse("readerstudy:study", args=[study.id])).text
    assert all(text in overview for text in ("Missed grey 0, 255", "Small window: 1920×584", "1 of 2"))


def test_an_invalid_report_or_a_closed_session_records_nothing(post_report, study_fixture):
    session = get_session(study_fixture.reader)
    for changes in ({"missed_greys": [7]}, {"card_width": 0}, {"pixel_ratio": "NaN"}, {"renderer": "=1+1"}):
        assert post_report(**changes).status_code == 400, changes
    finish_session(session)
    assert post_report().status_code == 423
    assert get_latest_display_check(session) is None
