import csv
from dataclasses import replace

import numpy as np
import pytest
import torch
from django.core.management import CommandError, call_command
from PIL import Image
from safetensors.torch import load_file

from correction.engine.core.model import SamplingOptions
from correction.engine.core.model_card import read_card
from correction.engine.loading.corrector import load_corrector
from correction.engine.loading.serialization import load_model, save_model
from correction.engine.mri.sana.preprocessing import (
    apply_to_square_tiles,
    compand_intensity,
    crop_centre,
    expand_intensity,
)
from correction.engine.training.loop import Worker
from correction.engine.training.mri import MriSettings, MriTrainingRun
from imaging.files import write_volume
from readerstudy.common.errors import InputError
from tests.mr_scans import make_abdomen_volume

diffusers = pytest.importorskip("diffusers", reason="the sana extra is not installed")

from correction.engine.mri.sana.model import SanaModel, load_pretrained_model  # noqa: E402
from correction.engine.mri.sana.network import build_small_architecture  # noqa: E402

SMALL_PRESET_OPTIONS = [
    "--modality=mri",
    "--preset=small",
    "--width=32",
    "--size=32",
    "--batch-size=2",
    "--autoencoder-steps=2",
]


@pytest.fixture(scope="module")
def pretrained_directory(tmp_path_factory):
    """Return the directory of a minimal checkpoint with the published one's file layout and layer types."""
    directory = tmp_path_factory.mktemp("sana")
    levels = {
        "block_types": ["ResBlock", "ResBlock", "EfficientViTBlock"],
        "block_out_channels": [8, 8, 16],
        "layers_per_block": [1, 1, 1],
        "qkv_multiscales": [[], [], [5]],
    }
    encoder_decoder_config = {
        f"{component}_{name}": value for component in ("encoder", "decoder") for name, value in levels.items()
    }
    blocks = {"upsample_block_type": "interpolate", "downsample_block_type": "Conv"}
    autoencoder = diffusers.AutoencoderDC(
        latent_channels=4, attention_head_dim=4, scaling_factor=0.4, **encoder_decoder_config, **blocks
    )
    autoencoder.save_pretrained(directory / "vae")
    attention_config = {"num_attention_heads": 2, "attention_head_dim": 8, "num_cross_attention_heads": 2}
    diffusers.SanaTransformer2DModel(
        4,
        4,
        **attention_config,
        num_layers=4,
        cross_attention_head_dim=8,
        cross_attention_dim=16,
        caption_channels=8,
        sample_size=8,
    ).save_pretrained(directory / "transformer")
    diffusers.DPMSolverMultistepScheduler(flow_shift=3.0).save_pretrained(directory / "scheduler")
    return directory


def build_small_model(variant):
    """Return a small SanaModel whose denoiser has no zero weights, as after training."""
    torch.manual_seed(0)
    model = SanaModel(build_small_architecture(32) | {"variant": variant, "size": 32})
    for parameter in model.denoiser.parameters():
        parameter.data += 0.05 * torch.randn_like(parameter)
    return model.eval()


@torch.inference_mode()
def sample_slice(model, seed, guidance, steps=2):
    slices = torch.from_numpy(make_abdomen_volume(seed).voxels[:1] / np.float32(700))
    return next(model.correct_slices(slices, SamplingOptions(0, steps, 1, lambda fraction: None, guidance)))[1]


def test_resizing_and_scaling_are_inverted_over_a_whole_non_square_slice():
    rows, columns = torch.meshgrid(torch.linspace(0, 1, 60), torch.linspace(0, 1, 130), indexing="ij")
    slices = (rows + 3 * columns)[None] / 4
    square = crop_centre(slices, 32)
    assert square.shape == (1, 32, 32)
    assert float(square.mean()) == pytest.approx(0, abs=0.02)
    torch.testing.assert_close(apply_to_square_tiles(slices, 32, torch.neg), 1 - slices, atol=0.01, rtol=0)


def test_noise_condition_and_control_share_one_patch_embedding():
    model, calls = build_small_model("primary"), []
    model.denoiser.transformer.patch_embed.register_forward_hook(lambda *_: calls.append(1))
    sample_slice(model, 0, 1.0, steps=1)
    assert len(calls) == 4
    assert [name for name in model.state_dict() if "patch_embed.proj.weight" in name or "caption_proj" in name] == [
        "denoiser.transformer.patch_embed.proj.weight"
    ]


@pytest.mark.parametrize(
    ("variant", "guidance", "is_conditioned"), [("primary", 0, True), ("bis", 0, False), ("bis", 1, True)]
)
def test_only_bis_at_guidance_0_generates_without_the_scan(variant, guidance, is_conditioned):
    model = build_small_model(variant)
    assert torch.equal(sample_slice(model, 0, guidance), sample_slice(model, 1, guidance)) != is_conditioned


def test_the_solver_and_the_loss_agree_on_the_velocity_and_guidance_extrapolates(monkeypatch):
    model = build_small_model("primary")
    model.decode_latents = lambda latents: latents.mean((1, 2, 3)).view(-1, 1, 1).expand(-1, 32, 32)

    def compute_exact_velocity(x, timestep, source, condition_mask):
        """Return the velocity for a point-mass latent: 0.5 with the condition, and 0.1 without."""
        return (x - (0.1 + 0.4 * condition_mask).view(-1, 1, 1, 1)) / (timestep.view(-1, 1, 1, 1) / 1000)

    monkeypatch.setattr(model, "_predict_velocity", compute_exact_velocity)
    for guidance, latent in [(1, 0.5), (0, 0.1), (1.5, 0.7)]:
        assert float(sample_slice(model, 0, guidance, steps=5).mean()) * 2 - 1 == pytest.approx(latent, abs=0.005)
    monkeypatch.setattr("correction.engine.mri.sana.model.CONDITION_DROPOUT_PROBABILITY", 0)
    assert model({"target": torch.full((8, 16, 4, 4), 0.5), "source": None})["flow"] < 1e-8


def test_companding_is_invertible():
    images = torch.linspace(-1, 2, 50)
    torch.testing.assert_close(expand_intensity(compand_intensity(images)), images)


@pytest.mark.parametrize(
    ("variant", "guidance", "expected_mean", "expected_std"), [("primary", 1, 2, 0.5), ("bis", 0, 0, 1)]
)
@torch.inference_mode()
def test_an_untrained_small_model_samples_its_gaussian_prior(variant, guidance, expected_mean, expected_std):
    model = SanaModel(build_small_architecture(32) | {"variant": variant, "size": 32, "sampling_shift": 3})
    model.encode_images, model.decode_latents = lambda images: torch.full((4, 32, 4, 4), 2.0), lambda latents: latents
    sampling = SamplingOptions(0, 30, 4, lambda fraction: None, guidance)
    latents = model._process_images(torch.zeros(4, 32, 32), np.arange(4), sampling)
    assert float(latents.mean()) == pytest.approx(expected_mean, abs=0.06)
    assert float(latents.std()) == pytest.approx(expected_std, rel=0.1)


def test_the_small_preset_trains_its_autoencoder_first_and_then_freezes_it(tmp_path):
    settings = MriSettings(2, "mri-small", 32, batch_size=2, size=32, autoencoder_steps=2)
    run = MriTrainingRun([], settings, tmp_path, Worker(torch.device("cpu")))

    def get_weights(model):
        return torch.cat([parameter.flatten() for parameter in model.autoencoder.parameters()])

    initial_weights = get_weights(run.trainer.model)
    assert -1 < run.run_pretraining()["autoencoder_ssim"] < 1
    pretrained_weights = get_weights(run.trainer.model)
    assert len(list(run.run_steps())) == 2
    assert not torch.equal(initial_weights, pretrained_weights)
    assert torch.equal(get_weights(run.trainer.ema_model), pretrained_weights)
    assert run.run_pretraining() == {}
    assert run.base_card.default_steps == 2


def test_the_paper_preset_starts_as_the_published_network_with_the_paper_s_settings(pretrained_directory):
    model, _ = load_pretrained_model(str(pretrained_directory), variant="primary")
    pretrained_transformer = diffusers.SanaTransformer2DModel.from_pretrained(
        pretrained_directory, subfolder="transformer"
    )
    pretrained_transformer.caption_projection = torch.nn.Identity()
    x, source, timestep, ones = torch.randn(1, 4, 8, 8), torch.randn(1, 4, 8, 8), torch.tensor([500]), torch.ones(1)
    expected = pretrained_transformer(x, pretrained_transformer.patch_embed(source), timestep).sample
    torch.testing.assert_close(model.denoiser(x, timestep, source, ones, ones), expected)
    control_block, pretrained_block = (
        model.denoiser.control.transformer_blocks[0],
        pretrained_transformer.transformer_blocks[0],
    )
    assert torch.equal(control_block.attn1.to_q.weight, pretrained_block.attn1.to_q.weight)
    (optimizer,) = model.create_optimizers(model.learning_rate)
    assert (str(optimizer), optimizer.defaults["lr"], optimizer.defaults["betas"]) == (
        "CAME",
        1e-4,
        (0.9, 0.999, 0.9999),
    )
    assert [model.trainer_config.compute_learning_rate_factor(step, 100) for step in (14, 29, 99)] == [0.5, 1, 1]
    assert (model.size, model.flow_shift, model.batch_size, model.default_steps) == (32, 3.0, 16, 5)


def test_the_paper_preset_trains_with_a_frozen_autoencoder_into_a_self_contained_file(pretrained_directory, tmp_path):
    write_volume(make_abdomen_volume().replace_voxels(make_abdomen_volume().voxels[:, :120]), tmp_path / "scan.nii")
    options = {"modality": "mri", "preset": "paper", "steps": 2, "batch_size": 2, "learning_rate": 0.1}
    call_command("train", tmp_path / "scan.nii", pretrained=str(pretrained_directory), out=tmp_path / "run", **options)
    corrector = load_corrector(tmp_path / "run/model.safetensors")
    pretrained_weights = load_file(pretrained_directory / "vae/diffusion_pytorch_model.safetensors")
    assert all(
        torch.equal(pretrained_weights[name].half(), tensor.half())
        for name, tensor in corrector.model.autoencoder.state_dict().items()
    )
    assert corrector.model.denoiser.control.controlnet_blocks[0].weight.any()
    assert (
        corrector.correct_volume(make_abdomen_volume(1), guidance=1.3).voxels.shape
        == make_abdomen_volume(1).voxels.shape
    )


def test_a_directory_that_is_not_sana_is_reported(tmp_path):
    with pytest.raises(CommandError, match=f"Could not load Sana from {tmp_path}"):
        call_command("train", modality="mri", preset="paper", pretrained=str(tmp_path), out=tmp_path / "run")


@pytest.fixture(scope="module")
def trained_model_paths(tmp_path_factory):
    directory = tmp_path_factory.mktemp("small")
    for variant in ("primary", "bis"):
        call_command("train", *SMALL_PRESET_OPTIONS, steps=2, variant=variant, out=directory / variant)
    return directory / "primary/model.safetensors", directory / "bis/model.safetensors"


@pytest.mark.extended
def test_an_interrupted_run_resumes_to_the_same_weights(tmp_path, monkeypatch):
    call_command("train", *SMALL_PRESET_OPTIONS, steps=2, out=tmp_path / "whole")
    with monkeypatch.context() as patch:
        patch.setattr("correction.cli.train._run_validation", lambda training: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            call_command("train", *SMALL_PRESET_OPTIONS, steps=2, save_every=1, out=tmp_path / "parts")
    call_command("train", *SMALL_PRESET_OPTIONS, steps=2, out=tmp_path / "parts")
    torch.testing.assert_close(*(load_file(tmp_path / run / "checkpoint.safetensors") for run in ("whole", "parts")))


def test_a_card_that_does_not_match_its_weights_is_rejected_before_allocation(trained_model_paths, tmp_path):
    model, card = load_model(trained_model_paths[0])
    oversized_architecture = card.architecture | {
        "transformer": card.architecture["transformer"] | {"num_attention_heads": 10**4}
    }
    for architecture in (oversized_architecture, {}):
        save_model(model, replace(card, architecture=architecture), tmp_path / "model")
        with pytest.raises(InputError, match="damaged"):
            load_model(tmp_path / "model")


@pytest.mark.extended
def test_the_paper_s_sweeps_are_written_as_tables_and_grids(trained_model_paths, tmp_path):
    write_volume(make_abdomen_volume(slice_count=2), tmp_path / "scan.nii")
    call_command("simulate_motion", tmp_path / "scan.nii", modality="mri", out=tmp_path / "pairs")
    # `evaluate` rejects the first model unless its autoencoder keeps the scan's intensities.
    call_command("train", *SMALL_PRESET_OPTIONS, "--autoencoder-steps=80", steps=2, out=tmp_path / "primary")
    model_path = tmp_path / "primary/model.safetensors"
    sweeps = ["--sweep=guidance", "--sweep=unguided", f"--beside={trained_model_paths[1]}", "--steps=2"]
    call_command("evaluate", tmp_path / "pairs", *sweeps, model=str(model_path), out=tmp_path / "out")
    guidance_rows, unguided_rows = (
        list(csv.DictReader((tmp_path / f"out/sweep-{name}.csv").read_text("utf-8-sig").splitlines()))
        for name in ("guidance", "unguided")
    )
    assert [row["guidance"] for row in guidance_rows[:10]] == [f"1.{digit}" for digit in range(10)]
    assert [(row["variant"], int(row["steps"]), float(row["guidance"])) for row in unguided_rows] == [
        (variant, steps, 0) for variant in ("primary", "bis") for steps in (2, 5, 10, 20, 40)
    ]
    assert unguided_rows[-1]["model_sha256"] == read_card(trained_model_paths[1]).sha256
    assert Image.open(tmp_path / "out/sweep-unguided.png").size == (6 * 256, 2 * 274)
