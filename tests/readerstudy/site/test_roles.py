"""Authorization of every method of every route for every role. Routes not in AUTHORIZED_ROLES are coordinator-only."""

import re
from copy import deepcopy

import pytest
from django.db import transaction
from django.test import Client

from readerstudy.models import User
from tests.factories import create_study_fixture, create_user, join_study
from tests.routes import build_url, build_url_kwargs, iter_routes

pytestmark = pytest.mark.slow

MEMBERS = {"coordinator", "statistician", "reader", "fellow reader"}
# The study is open, so its reviewer has no access to results. See test_reviewer.py for a finished study.
REVIEWER = {"reviewer"}
NON_MEMBERS = {"other coordinator", "other reader", "superuser"}
COORDINATOR = {"coordinator"}
UNBLINDED = {"coordinator", "statistician"}
CREATORS = {"coordinator", "other coordinator"}
PANEL = {"expert", "adjudicator"}
ACCOUNTS = MEMBERS | REVIEWER | PANEL | NON_MEMBERS

AUTHORIZED_ROLES = {
    r"analysis:(purge_column|api-purge-column)": COORDINATOR,
    r"analysis:(api-)?import-archive": CREATORS,
    r"importing:(api-)?flow(-svg)?": UNBLINDED,
    r"readerstudy:(health|login|logout|join|forgotten|reset|login-link)": ACCOUNTS | {"anonymous"},
    r"readerstudy:sso-(login|callback)|account_login|mfa_authenticate": ACCOUNTS | {"anonymous"},
    r"readerstudy:(home|password|account|sso-.*|.*-token|api-(schema|studies|accept))": ACCOUNTS,
    r"mfa_.*|account_reauthenticate": ACCOUNTS,
    r"analysis:power": ACCOUNTS,
    r"correction:(api-)?screenings?": CREATORS,
    r"readerstudy:new-study|correction:(api-)?models?|phantom:(list|check)": CREATORS,
    r"readerstudy:(api-)?study": MEMBERS | REVIEWER | PANEL,
    r"readerstudy:(api-)?expert(-.*)?": {"expert"},
    r"readerstudy:adjudication": {"adjudicator"},
    r"readerstudy:(api-)?adjudication-.*": set(),  # No case is disputed.
    r"readerstudy:(api-)?(calendar|sessions)": MEMBERS,
    r"readerstudy:((api-)?(lesions|verdicts)|hits|case-hits|hits-slice)": UNBLINDED,
    r"readerstudy:example-image": MEMBERS,
    r"readerstudy:(export-page|(api-)?images)": UNBLINDED,
    r"readerstudy:(api-)?(session|close-session|reads?|(right-|viewport-)?pixels|answers|activity|lock)": {"reader"},
    r"readerstudy:(api-)?display-check": {"reader"},
    r"readerstudy:(api-)?(cases?|picture|protocol|records|verify|export|events|unreadable)|analysis:.*": UNBLINDED,
}
# The methods whose roles differ from those of their route.
METHOD_ROLES = {
    ("readerstudy:api-protocol", "PATCH"): COORDINATOR,
    ("readerstudy:api-study", "DELETE"): COORDINATOR,
    ("readerstudy:api-case", "DELETE"): COORDINATOR,
    ("readerstudy:api-studies", "POST"): CREATORS,
}
# These routes are denied to every role here, because the object that they refer to does not exist.
MISSING_OBJECT_ROUTES = {
    *(f"analysis:{prefix}imported-{suffix}" for prefix in ("", "api-") for suffix in ("study", "file")),
    "importing:thumbnail",
    "importing:api-thumbnail",
    "correction:screening-file",
    "correction:api-screening-file",
    "mfa_deactivate_totp",
    "mfa_view_recovery_codes",
    "phantom:report",
    "phantom:json",
    "phantom:calls",
}


def get_expected_roles(route, method):
    if route in MISSING_OBJECT_ROUTES:
        return set()
    if (route, method) in METHOD_ROLES:
        return METHOD_ROLES[route, method]
    return next((roles for pattern, roles in AUTHORIZED_ROLES.items() if re.fullmatch(pattern, route)), COORDINATOR)


def list_methods(path):
    return ("GET", "POST", "PUT", "PATCH", "DELETE") if path.startswith("/api/") else ("GET", "POST")


def send_request_and_roll_back(client, method, path):
    """Return the response to a request, after undoing its changes to the database and to the client's cookies."""
    cookies = deepcopy(client.cookies)
    with transaction.atomic():
        response = getattr(client, method.lower())(path)
        transaction.set_rollback(True)
    client.cookies = cookies
    return response


def is_authorized(response):
    redirects_to_login = response.get("Location", "").startswith("/login/?next=")
    return response.status_code not in (401, 403, 404, 405) and not redirects_to_login


@pytest.fixture
def two_studies(db, monkeypatch, settings):
    settings.OIDC_ISSUER = "https://id.example.org"
    monkeypatch.setattr("readerstudy.accounts.sso.authorization.create_authorization_url", lambda *_, **__: "/")
    # Drawing a manuscript takes seconds, and decides no permission.
    monkeypatch.setattr("analysis.image_panels.panels.build_manuscript_zip", lambda context, figures: b"")
    study_fixture, other_fixture = create_study_fixture(), create_study_fixture("other-", case_count=2)
    # Superuser status grants no permissions, inside or outside a study.
    User.objects.filter(id=study_fixture.reader.id).update(is_superuser=True, is_staff=True)
    users_by_role = {
        "coordinator": study_fixture.coordinator,
        "statistician": study_fixture.statistician,
        "reviewer": join_study(study_fixture.study, create_user("reviewer"), "reviewer").user,
        **{role: join_study(study_fixture.study, create_user(role), role).user for role in PANEL},
        "reader": study_fixture.reader,
        "fellow reader": study_fixture.readers[1],
        "other coordinator": other_fixture.coordinator,
        "other reader": other_fixture.reader,
        "superuser": create_user("root", is_superuser=True, is_staff=True),
    }
    return study_fixture, other_fixture, users_by_role


def create_logged_in_client(user):
    client = Client()
    if user:
        client.force_login(user)
    return client


def test_each_method_of_each_route_authorizes_exactly_its_roles(two_studies):
    study_fixture, _, users_by_role = two_studies
    clients = {role: create_logged_in_client(user) for role, user in (users_by_role | {"anonymous": None}).items()}
    url_kwargs, mismatches, supported_route_methods = build_url_kwargs(study_fixture), {}, set()
    for route, arguments in iter_routes():
        path = build_url(route, arguments, url_kwargs)
        for method in list_methods(path):
            responses = {role: send_request_and_roll_back(client, method, path) for role, client in clients.items()}
            authorized_roles = {role for role, response in responses.items() if is_authorized(response)}
            if any(response.status_code == 405 for response in responses.values()):
                expected_roles = set()
            else:
                expected_roles = get_expected_roles(route, method)
                supported_route_methods.add((route, method))
            if authorized_roles != expected_roles:
                mismatches[route, method] = sorted(authorized_roles)
    assert mismatches == {}
    assert {route for route, _ in supported_route_methods} == {route for route, _ in iter_routes()}
    assert supported_route_methods >= set(METHOD_ROLES)


def test_a_coordinator_cannot_access_another_studys_objects_through_their_own_study(two_studies):
    study_fixture, other_fixture, _ = two_studies
    url_kwargs = build_url_kwargs(study_fixture) | {"study_id": other_fixture.study.id, "label": "C003"}
    nested_routes = [
        (route, argument_names)
        for route, argument_names in iter_routes()
        if "study_id" in argument_names and set(argument_names) - {"study_id", "name"}
    ]
    assert len(nested_routes) > 20
    client = create_logged_in_client(other_fixture.coordinator)
    for route, argument_names in nested_routes:
        path = build_url(route, argument_names, url_kwargs)
        for method in list_methods(path):
            assert not is_authorized(send_request_and_roll_back(client, method, path)), (route, method)
