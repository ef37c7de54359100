import pandas as pd
import pytest
from django.core.files.uploadedfile import SimpleUploadedFile
from django.urls import reverse

from analysis.stats import analyze, pilot_variances
from tests.analysis.studies import PAPER_LIKE, build_long_ratings, generate_scores
from tests.factories import create_user

DEFAULT_FORM_DATA = {"effect": 0.05, "readers": 6, "cases": 251, "target": 0.8, "alpha": 0.05}
VAN_DYKE = {"cases": 114, "var_arm_by_reader": 2.004e-4, "var_error": 8.0229e-4, "cov1": 3.4661e-4, "cov2": 3.4407e-4}


def post_power_form(client, **fields):
    return client.post(reverse("analysis:power"), DEFAULT_FORM_DATA | fields)


def test_stated_variances_require_no_study(client, db):
    client.force_login(create_user("planner"))
    variance_fields = {f"known_{name}": value for name, value in VAN_DYKE.items()}
    assert "state all six" in post_power_form(client, **variance_fields).text
    assert (
        "With 6 readers, 80% power needs 170 cases"
        in post_power_form(client, known_cov3=2.3903e-4, **variance_fields).text
    )


def test_a_pilot_file_populates_variances_that_reproduce_the_result(client, db):
    client.force_login(create_user("planner"))
    with (PAPER_LIKE / "ratings.csv").open("rb") as file:
        first_response = post_power_form(client, pilot_file=file)
    repeated_response = post_power_form(client, **first_response.context["form"].data.dict())
    assert first_response.context["form"].data["known_cases"] == "67"
    assert repeated_response.context["answer"].sentences == first_response.context["answer"].sentences


def test_a_finished_study_is_a_pilot_for_its_statistician_and_not_for_its_reader(client, finished_study):
    assert "those of AUC for all lesions in study." in post_power_form(client, pilot_study=finished_study.study.id).text
    client.force_login(finished_study.reader)
    assert "pilot_study" in post_power_form(client, pilot_study=finished_study.study.id).context["form"].errors


def test_an_unfinished_study_is_rejected_as_a_pilot(client, study_fixture):
    client.force_login(study_fixture.statistician)
    assert "pilot_study" in post_power_form(client, pilot_study=study_fixture.study.id).context["form"].errors


def build_csv_upload(frame, name="pilot.csv"):
    return SimpleUploadedFile(name, frame.to_csv(index=False).encode())


def resubmit_form(client, response, **changes):
    """Post the form of `response` as a browser would, with its file inputs empty."""
    return post_power_form(client, **(response.context["form"].data.dict() | changes))


@pytest.fixture
def planner(client, db):
    client.force_login(create_user("planner"))


@pytest.mark.usefixtures("planner")
def test_a_rejected_pilot_never_falls_back_on_the_previous_one(client):
    first_response = post_power_form(client, pilot_file=build_csv_upload(build_long_ratings(*generate_scores())))
    second_response = resubmit_form(
        client,
        first_response,
        pilot_file=build_csv_upload(build_long_ratings(*generate_scores(case_count=40)), "b.csv"),
        effect=5,
    )
    assert "is a fraction" in second_response.text
    third_response = resubmit_form(client, second_response, effect=0.05)
    assert "in b.csv." in third_response.context["source"]
    assert third_response.context["form"].data["known_cases"] == "40"
    unreadable_file_response = resubmit_form(client, third_response, pilot_file=SimpleUploadedFile("c.csv", b" "))
    assert resubmit_form(client, unreadable_file_response).context["answer"] is None


@pytest.mark.usefixtures("planner")
def test_an_edited_variance_replaces_the_pilot(client):
    first_response = post_power_form(client, pilot_file=build_csv_upload(build_long_ratings(*generate_scores())))
    edited_response = resubmit_form(client, first_response, known_var_arm_by_reader="0.004")
    assert "the stated ones" in edited_response.context["source"]
    assert "arm × reader variance 0.004," in edited_response.text


@pytest.mark.usefixtures("planner")
def test_a_pilot_files_columns_item_and_truth_can_be_chosen(client):
    scores, truth = generate_scores(arm_count=3)
    ratings = pd.concat([build_long_ratings(scores, item="bleed"), build_long_ratings(scores[::-1], item="noise")])
    response = post_power_form(client, pilot_file=build_csv_upload(ratings.rename(columns={"case": "Fall"})))
    assert '<option value="Fall">' in response.text
    response = resubmit_form(client, response, column_case="Fall")
    assert '<option value="bleed">' in response.text
    response = resubmit_form(client, response, pilot_item="noise", endpoint="mean_score")
    assert "those of mean score for noise" in response.context["source"]
    reference_truth_response = resubmit_form(client, response, pilot_item="bleed", endpoint="", pilot_reference="c")
    assert "those of AUC for bleed" in reference_truth_response.context["source"]

    cases = build_csv_upload(pd.DataFrame({"case": range(30), "Befund": truth}), "cases.csv")
    table_truth_response = resubmit_form(
        client, reference_truth_response, pilot_reference="", pilot_case_file=cases, case_column_truth="Befund"
    )
    expected = pilot_variances(analyze(build_long_ratings(scores, truth), tables=()))
    assert float(table_truth_response.context["form"].data["known_var_error"]) == pytest.approx(expected.var_error)


@pytest.mark.usefixtures("planner")
@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"effect": 5}, "is a fraction"),
        ({"margin": 5}, "is a fraction"),
        ({"known_var_arm_by_reader": -0.001}, "is negative"),
        ({"known_var_error": -0.001, "known_cov1": -0.01}, "is negative"),
        ({"known_cov3": 0.5}, "no covariance can be larger"),
    ],
)
def test_impossible_stated_values_are_rejected(client, values, message):
    variance_fields = {f"known_{name}": value for name, value in VAN_DYKE.items()} | {"known_cov3": 2.3903e-4}
    response = post_power_form(client, **(variance_fields | values))
    assert message in response.text
    assert response.context["answer"] is None
