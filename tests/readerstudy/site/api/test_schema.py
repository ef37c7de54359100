"""The OpenAPI schema is valid, and responses to generated requests conform to it."""

import json
from contextlib import suppress
from uuid import uuid4

import pytest
import schemathesis
from django.core import signals
from django.core.handlers.wsgi import WSGIHandler
from django.core.management import call_command
from django.db import close_old_connections, transaction
from drf_spectacular.management.commands import spectacular
from hypothesis import HealthCheck, given, settings
from schemathesis import GenerationMode
from schemathesis.checks import CHECKS, load_all_checks

from readerstudy.accounts.tokens import create_api_token
from readerstudy.reading.answers import save_answer
from tests.factories import create_study_fixture, get_session
from tests.routes import RollbackError, build_url_kwargs

pytestmark = [pytest.mark.slow, pytest.mark.postgresql]

MAX_EXAMPLES = 4
load_all_checks()
CONFORMANCE_CHECKS = CHECKS.get_by_names(
    ["not_a_server_error", "status_code_conformance", "content_type_conformance", "response_schema_conformance"]
)


@pytest.fixture
def schema(tmp_path):
    path = tmp_path / "schema.json"
    call_command(spectacular.Command(), "--validate", "--fail-on-warn", "--format", "openapi-json", "--file", str(path))
    return json.loads(path.read_text())


@pytest.fixture
def wsgi_app():
    """A WSGI handler with `close_old_connections` disconnected, since that would end the test's transaction."""
    for signal in (signals.request_started, signals.request_finished):
        signal.disconnect(close_old_connections)
    yield WSGIHandler()
    for signal in (signals.request_started, signals.request_finished):
        signal.connect(close_old_connections)


def fuzz_operation(operation, app, user_token, url_kwargs):
    """Send generated valid and invalid requests to `operation`, validate the responses and return their statuses."""
    statuses = set()

    @settings(max_examples=MAX_EXAMPLES, suppress_health_check=list(HealthCheck))
    @given(operation.as_strategy(GenerationMode.POSITIVE) | operation.as_strategy(GenerationMode.NEGATIVE))
    def send_request(case):
        case.path_parameters = {name: str(url_kwargs.get(name, value)) for name, value in case.path_parameters.items()}
        case.cookies = {}
        with suppress(RollbackError), transaction.atomic():
            response = case.call(app=app, headers={"Authorization": f"Bearer {user_token}"})
            case.validate_response(response, checks=CONFORMANCE_CHECKS)
            statuses.add(response.status_code)
            raise RollbackError

    send_request()
    return statuses


@pytest.mark.extended
def test_generated_requests_receive_documented_responses_and_never_a_server_error(db, schema, wsgi_app):
    study_fixture, draft = create_study_fixture(), create_study_fixture("draft-", launch=False)
    url_kwargs = build_url_kwargs(study_fixture)
    coordinator_token, reader_token, draft_token = (
        create_api_token(user, "") for user in (study_fixture.coordinator, study_fixture.reader, draft.coordinator)
    )
    statuses = set()
    for result in schemathesis.openapi.from_dict(schema).get_all_operations():
        operation = result.ok()
        is_reader_operation = "{read_id}" in operation.path or "{session_id}" in operation.path
        statuses |= fuzz_operation(
            operation, wsgi_app, reader_token if is_reader_operation else coordinator_token, url_kwargs
        )
        if "{study_id}" in operation.path and operation.method != "get":
            statuses |= fuzz_operation(operation, wsgi_app, draft_token, url_kwargs | {"study_id": draft.study.id})
    assert statuses >= {200, 201, 202, 204, 400}


def test_a_read_with_each_type_of_answer_conforms_to_the_schema(study_fixture, schema, wsgi_app):
    read = get_session(study_fixture.reader).reads.first()
    values = {"sdh": 4, "edh": None, "comment": "Odd", "marks": [{"item": "sdh", "slice": 1, "row": 2.5, "column": 3}]}
    for key, value in values.items():
        save_answer(read, item=key, value=value, base_version=0, request_id=uuid4())
    operation = schemathesis.openapi.from_dict(schema)["/api/reads/{read_id}/"]["GET"]
    case = operation.Case(path_parameters={"read_id": str(read.id)})
    headers = {"Authorization": f"Bearer {create_api_token(study_fixture.reader, '')}"}
    response = case.call(app=wsgi_app, headers=headers)
    case.validate_response(response, checks=CONFORMANCE_CHECKS)
    assert {key: answer["value"] for key, answer in response.json()["answers"].items()} == values
