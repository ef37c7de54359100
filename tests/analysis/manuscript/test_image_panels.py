import html
import io
import re
import zipfile

import numpy as np
import pytest
from django.urls import reverse
from PIL import Image

from analysis import plans, runs
from readerstudy.core import audit, storage
from readerstudy.models import Role, Series
from tests.factories import create_user, join_study


@pytest.fixture
def get_url(finished_study):
    study = finished_study.study
    run = runs.get_or_create_run(study, None, plans.get_current_plan(study))
    return lambda route: reverse(f"analysis:{route}", args=[study.id, run.id])


def add_bright_square():
    """Add a bright square to the top left of the brain, in slice 5 of C001's corrected arm only."""
    series = Series.objects.get(case__label="C001", arm__key="corrected")
    volume = storage.load_volume(series.display)
    volume.voxels[4, 8:12, 10:14] = 500
    series.display |= storage.save_volume(volume)
    series.save()


def test_the_suggestions_start_with_the_primary_items_and_include_the_worst_case(client, get_url):
    suggestions = client.get(get_url("api-panel-suggestions")).json()
    worst_suggestion = min(suggestions, key=lambda suggestion: suggestion["change"])
    assert (worst_suggestion["case"], worst_suggestion["candidate"]) == ("C001", "Corrected")
    assert worst_suggestion["change"] <= -2
    assert any(suggestion["change"] > 0 for suggestion in suggestions)


def test_a_panel_is_chosen_previewed_and_downloaded(client, finished_study, get_url, canvases):
    add_bright_square()
    values = client.get(get_url("panels"), {"case": "C001"}).context["values"]
    assert (values["slices"], values["window"]) == ("5", "Brain")
    assert (values["x"], values["y"]) == pytest.approx((100 * 12 / 32, 100 * 10 / 32), abs=4)

    png = client.get(get_url("api-panel"), {"case": "C001"}).content
    panes = np.array_split(np.asarray(Image.open(io.BytesIO(png)).convert("L")), 3, axis=1)
    inset_centres = [pane[int(0.8 * pane.shape[0]), int(0.8 * pane.shape[1])] for pane in panes]
    assert [level == 255 for level in inset_centres] == [False, True, False]

    page = client.get(get_url("panels"), {"case": "C001", "slices": "5,5,4", "x": "", "add": ""}, follow=True)
    download_url = html.unescape(re.search(r'href="([^"]*manuscript\.zip[^"]*)"', page.text)[1])
    archive = zipfile.ZipFile(io.BytesIO(client.get(download_url).content))
    latex = archive.read("manuscript.tex").decode()
    assert "(A) Motion; (B) Corrected; (C) Reference. Window: Brain (level 40, width 80 HU)" in latex
    assert "C001" not in latex + "".join(archive.namelist())
    events = finished_study.study.events.filter(action=audit.Action.PANEL_EXPORTED)
    assert [(event.user, event.detail["slices"]) for event in events] == [
        (finished_study.statistician, [5, 5, 5]),
        (finished_study.statistician, [5, 5, 4]),
    ]


def test_an_invalid_panel_is_refused_with_its_cause(client, finished_study, get_url):
    Series.objects.filter(case__label="C002").update(survey={"lettered_slices": [0]})
    for parameters, expected in [
        ({"case": "C009"}, "no analysed case “C009”"),
        ({"slices": "7"}, "has slices 1 to 6, got 7"),
        ({"slices": "1,2"}, "1 for each of the 3 arms, got 2"),
        ({"window": "Lung"}, "expected one of Brain, Subdural, Bone"),
        ({"zoom": 0}, "zoom"),
        ({"case": "C002"}, "may contain text that identifies the patient"),
    ]:
        panel = {"case": "C001"} | parameters
        response = client.post(get_url("api-manuscript"), {"panels": [panel]}, content_type="application/json")
        assert response.status_code == 400
        assert expected in str(response.json())
    assert expected in client.get(get_url("panels"), panel).text
    assert client.get(get_url("panels"), panel | {"text_checked": "on"}).context["panel"]
    assert not finished_study.study.events.filter(action=audit.Action.PANEL_EXPORTED).exists()


def test_a_reviewer_gets_no_image(client, finished_study, get_url):
    join_study(finished_study.study, reviewer := create_user("reviewer"), Role.REVIEWER)
    client.force_login(reviewer)
    for route in ("panels", "panel", "manuscript", "api-panel"):
        assert client.get(get_url(route), {"case": "C001"}).status_code == 404
