import hashlib
import json
import subprocess
import sys

import pytest
import torch
from safetensors.torch import load_file, save_file

from correction.engine.core.model_card import BUNDLED_MODEL_PATHS, METADATA_KEY, read_card
from correction.engine.loading.corrector import load_corrector
from imaging.files import read_series
from readerstudy.common.errors import InputError


def write_modified_model(path, tensors=None, **entries):
    card = json.loads(read_card(BUNDLED_MODEL_PATHS["ct"]).to_metadata()[METADATA_KEY]) | entries
    save_file(load_file(BUNDLED_MODEL_PATHS["ct"]) | (tensors or {}), path, {METADATA_KEY: json.dumps(card)})
    return path


def test_the_bundled_model_is_small_and_has_a_valid_card():
    card, content = read_card(BUNDLED_MODEL_PATHS["ct"]), BUNDLED_MODEL_PATHS["ct"].read_bytes()
    assert (card.modality, card.preset, card.sha256) == ("CT", "physics", hashlib.sha256(content).hexdigest())
    assert "National Library of Medicine" in card.credits
    assert len(content) <= 25e6


def test_the_bundled_model_was_trained_on_the_training_heads_alone(test_data):
    all_series, _ = read_series(test_data / "head_ct/train")
    assert read_card(BUNDLED_MODEL_PATHS["ct"]).trained_on == sorted(
        series.volume.compute_fingerprint() for series in all_series
    )


@pytest.mark.parametrize("length", [0, 5, 500, 100_000])
def test_a_truncated_file_is_rejected(tmp_path, length):
    (tmp_path / "cut").write_bytes(BUNDLED_MODEL_PATHS["ct"].read_bytes()[:length])
    with pytest.raises(InputError, match="not a model file"):
        read_card(tmp_path / "cut")


def test_another_program_s_weights_are_rejected(tmp_path):
    save_file({"weight": torch.zeros(1)}, tmp_path / "other")
    with pytest.raises(InputError, match="not a model file"):
        read_card(tmp_path / "other")


@pytest.mark.parametrize(
    ("entries", "message"),
    [
        ({"format": 2}, "has format 2"),
        ({"preset": "future"}, "does not have"),
        ({"trained_on": "all"}, "not a model file"),
        ({"default_steps": 0}, "not a model file"),
        ({"width": 16}, "damaged"),
        ({"width": 10**6}, "damaged"),
        ({"tensors": {"detector.head.bias": torch.tensor([torch.nan])}}, "damaged"),
    ],
)
def test_a_file_that_cannot_be_run_is_rejected_with_a_reason(tmp_path, entries, message):
    with pytest.raises(InputError, match=message):
        load_corrector(write_modified_model(tmp_path / "model", **entries))


def test_reading_a_card_does_not_load_torch():
    code = (
        "import sys, correction.engine.core.model_card as card; "
        "card.read_card(card.BUNDLED_MODEL_PATHS['ct']); print('torch' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "False\n"
