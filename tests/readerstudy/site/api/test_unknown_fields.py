import time
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from uuid import uuid4

from django.urls import resolve
from drf_spectacular.extensions import OpenApiViewExtension

from readerstudy.core.api_fields import _load_declaration
from tests.routes import build_url, iter_routes


def post_json(client, url, body):
    return client.post(url, body, content_type="application/json")


def test_every_endpoint_refuses_an_unknown_query_parameter_and_json_field(draft, client):
    client.force_login(draft.coordinator)
    url_kwargs = defaultdict(uuid4, study_id=draft.study.id, number=0, position=0, label="C001")
    checked_count = 0
    for route, argument_names in iter_routes():
        if ":api-" not in route or route == "readerstudy:api-schema":
            continue
        url = build_url(route, argument_names, {name: url_kwargs[name] for name in [*argument_names, "side_by_side"]})
        view = resolve(url).func.cls()
        for method in set(view.allowed_methods) - {"OPTIONS"}:
            assert "'colour'" in client.generic(method, f"{url}?colour=1").json()["detail"], (route, method)
            if method != "GET" and [parser.media_type for parser in view.parser_classes] == ["application/json"]:
                response = client.generic(method, url, '{"colour": 1}', "application/json")
                assert (response.status_code, "colour" in response.json()["detail"]) == (400, True), (route, method)
                checked_count += 1
    assert checked_count > 30


def test_nested_read_only_and_form_fields_are_refused_and_simulated_is_honoured(draft, client):
    client.force_login(draft.coordinator)
    url = f"/api/studies/{draft.study.id}/"
    body = {"screened_count": 9, "exclusions": [{"reason": "Age", "count": 1, "note": ""}]}
    assert "'exclusions.note'" in client.put(f"{url}flow/screening/", body, "application/json").json()["detail"]
    assert (
        "'group'" in post_json(client, f"{url}members/", {"name": "A", "role": "reader", "group": 1}).json()["detail"]
    )
    for path in ("copy/", "case-table/preview/", "imports/"):
        assert "'simulated'" in client.post(url + path, {"simulated": "true"}).json()["detail"]
    assert post_json(client, "/api/studies/", {"name": "Scripted", "simulated": True}).json()["simulated"]


def test_first_requests_on_several_threads_do_not_resolve_schema_extensions_together(monkeypatch):
    class UninstalledExtension(OpenApiViewExtension):
        target_class = "uninstalled_package.View"

    def import_slowly(name):
        time.sleep(0.05)
        raise ImportError(name)

    monkeypatch.setattr(OpenApiViewExtension, "_registry", [UninstalledExtension])
    monkeypatch.setattr("drf_spectacular.plumbing.import_string", import_slowly)
    callback = resolve(f"/api/reads/{uuid4()}/answers/").func
    with ThreadPoolExecutor(2) as executor:
        declarations = list(executor.map(_load_declaration.__wrapped__, [callback] * 2, ["POST"] * 2))
    assert UninstalledExtension.target_class is None
    assert all(declaration.body for declaration in declarations)
