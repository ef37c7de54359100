import json
from dataclasses import replace

import numpy as np
import pytest
from django.core.files.base import ContentFile
from django.test import Client
from django.urls import reverse
from safetensors.numpy import load_file, save

from correction import registry
from correction.engine.core.model_card import BUNDLED_MODEL_PATHS, METADATA_KEY, read_card
from readerstudy.common.errors import InputError
from tests.factories import create_user

CARD = read_card(BUNDLED_MODEL_PATHS["mri"])
TENSORS = load_file(BUNDLED_MODEL_PATHS["mri"])
NAN_TENSORS = {name: np.full_like(tensor, np.nan) for name, tensor in list(TENSORS.items())[:1]}


def upload_model(metadata, tensors=None):
    return registry.add_model(ContentFile(save(TENSORS | (tensors or {}), metadata)), None)


def test_a_valid_model_is_accepted(db, settings, tmp_path):
    settings.HOME = tmp_path
    card = upload_model(replace(CARD, name="Ours").to_metadata())
    assert registry.get_card(card.sha256).name == "Ours"


@pytest.mark.parametrize(
    ("changes", "tensors", "expected_error"),
    [
        ({}, NAN_TENSORS, "^The file is damaged: its weights include NaN"),
        ({"width": 16}, {}, "^The file is damaged: .* of width 16"),
        ({"name": "x" * 5_000_000}, {}, "name has 5,000,000 characters"),
        ({"credits": "\ud800"}, {}, "credits contains a NUL or an invalid"),
        ({"width": 10**400}, {}, "not a model file"),
        ({"validation": {"error_cut": "high"}}, {}, "not a model file"),
    ],
)
def test_an_unusable_model_is_rejected_with_a_reason_and_not_stored(
    settings, tmp_path, changes, tensors, expected_error
):
    settings.HOME = tmp_path
    with pytest.raises(InputError, match=expected_error):
        upload_model(replace(CARD, **changes).to_metadata(), tensors)
    assert len(registry.list_cards()) == len(BUNDLED_MODEL_PATHS)


@pytest.mark.parametrize("depth", [40, 900, 990, 100_000])
def test_a_deeply_nested_card_is_rejected(depth):
    entries = json.loads(CARD.to_metadata()[METADATA_KEY]) | {"history": "NESTED"}
    with pytest.raises(InputError, match="not a model file"):
        upload_model({METADATA_KEY: json.dumps(entries).replace('"NESTED"', "[" * depth + "]" * depth)})


def test_an_oversized_file_is_rejected_by_its_size(tmp_path):
    with (tmp_path / "model").open("wb") as file:
        file.truncate(9 * 2**30)
    with pytest.raises(InputError, match="at most 8 GiB"):
        read_card(tmp_path / "model")


@pytest.mark.parametrize("route", ["correction:models", "correction:api-models"])
def test_an_oversized_upload_is_rejected_before_its_body_is_read(db, route):
    client = Client(enforce_csrf_checks=True)
    client.force_login(create_user("coordinator", may_create_studies=True))
    response = client.post(reverse(route), {"file": ContentFile(b"x", "model")}, CONTENT_LENGTH=str(9 * 2**30))
    assert response.status_code == 413
    assert "at most 8 GiB" in response.text
