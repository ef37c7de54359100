import io
import json

import pytest
from django.urls import reverse

from analysis.stats import Plan
from readerstudy.common.errors import InputError
from readerstudy.design import protocol

ITEM = '{"key": "size", "label": "Size", "kind": "number", "minimum": 0, "maximum": %s}'
INVALID_PROTOCOLS = {
    "401 digits": ('{"format": 1, "items": [%s]}' % (ITEM % 10**400), "401 digits"),
    **{
        f"depth {depth}": ('{"format": 1, "name": ' + "[" * depth + "]" * depth + "}", "more than 32 levels")
        for depth in (33, 990, 100_000)
    },
}


@pytest.mark.parametrize(("content", "expected_error"), INVALID_PROTOCOLS.values(), ids=INVALID_PROTOCOLS)
def test_json_over_a_limit_is_rejected_in_a_file_and_in_the_api(draft, client, content, expected_error):
    with pytest.raises(InputError, match=expected_error):
        protocol.read_protocol_file(io.BytesIO(content.encode()))
    client.force_login(draft.coordinator)
    response = client.patch(reverse("readerstudy:api-protocol", args=[draft.study.id]), content, "application/json")
    assert response.status_code == 400
    assert expected_error in response.json()["detail"]


@pytest.mark.parametrize("number", ["1e400", "NaN", "9" * 39])
def test_a_setting_that_overflows_is_rejected(draft, client, number):
    client.force_login(draft.coordinator)
    url = reverse("readerstudy:api-protocol", args=[draft.study.id])
    assert client.patch(url, f'{{"washout_days": {number}}}', "application/json").status_code == 400


@pytest.mark.parametrize(("content", "expected_error"), INVALID_PROTOCOLS.values(), ids=INVALID_PROTOCOLS)
def test_json_over_a_limit_is_rejected_in_a_plan_file(tmp_path, content, expected_error):
    (path := tmp_path / "plan.json").write_text(content)
    with pytest.raises(InputError, match=f"plan.json: .*{expected_error}"):
        Plan.from_file(path)


def test_the_largest_seed_is_accepted_in_a_plan_file_and_in_the_api(draft, client, tmp_path):
    settings = {"seed": 2**128 - 1}
    (path := tmp_path / "plan.json").write_text(json.dumps(settings))
    assert Plan.from_file(path).seed == settings["seed"]
    client.force_login(draft.coordinator)
    url = reverse("analysis:api-plan", args=[draft.study.id])
    response = client.post(url, {"number": client.get(url).json()["number"], "settings": settings}, "application/json")
    assert response.json()["settings"]["seed"] == settings["seed"]
