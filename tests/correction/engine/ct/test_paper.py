import numpy as np
import pytest
import torch

from correction.engine.core.intensity import equalise_histogram, invert_equalisation
from correction.engine.core.model_card import ModelCard
from correction.engine.ct.paper.model import EDM, PaperModel
from correction.engine.loading.corrector import load_corrector
from correction.engine.loading.serialization import save_model
from correction.engine.training.loop import Trainer, Worker
from readerstudy.common.errors import InputError

pytestmark = pytest.mark.slow


def test_the_full_network_has_the_published_size():
    with torch.device("meta"):
        model = PaperModel(PaperModel.default_width)
    assert sum(parameter.numel() for parameter in model.parameters()) == pytest.approx(98.5e6, rel=0.01)


def get_group_sizes(*arguments):
    with torch.device("meta"):
        modules = PaperModel(*arguments).modules()
    return [module.num_channels // module.num_groups for module in modules if isinstance(module, torch.nn.GroupNorm)]


def test_a_crop_model_keeps_the_published_group_size_and_other_models_keep_the_group_count():
    assert get_group_sizes(64, (8, 16)) == get_group_sizes(64)
    assert set(get_group_sizes(8, (8, 16))) == {8}
    # Stored models depend on these sizes.
    assert set(get_group_sizes(8)) == {1, 2, 4, 8}


@pytest.mark.parametrize("crop", [None, (2, 16)])
def test_each_parameter_has_one_optimizer(crop):
    model = PaperModel(8, crop)
    optimized = [
        parameter for optimizer in model.create_optimizers(1e-3) for parameter in optimizer.param_groups[0]["params"]
    ]
    assert sorted(map(id, optimized)) == sorted(map(id, model.parameters()))


def test_most_small_training_crops_are_centred_on_soft_tissue_and_some_hold_only_air():
    hu = torch.full((2, 4, 256, 256), -1000.0)
    hu[..., 64:192, 64:192] = 30
    batch = PaperModel(8, (2, 16)).sample_batch([equalise_histogram(hu)], 300, np.random.default_rng(0))
    is_tissue = batch["motion_free"] > -1
    assert is_tissue[:, 0, 1, 8, 7:9].any(1).float().mean() > 0.9
    assert not is_tissue.flatten(1).any(1).all()


def test_equalisation_maps_the_brain_to_a_fifth_of_its_range_and_is_invertible():
    assert equalise_histogram(torch.tensor([-3000.0, 3000])).tolist() == pytest.approx([-1, 1])
    assert equalise_histogram(torch.tensor([0.0, 80])).diff().item() == pytest.approx(2 / 5)
    hu = torch.arange(-1000.0, 2001)
    assert torch.allclose(invert_equalisation(equalise_histogram(hu)), hu, atol=0.01)


@pytest.mark.extended
def test_a_narrow_network_learns_to_sample_the_motion_free_scan_from_the_corrupted_one(motion_free, motion_corrupted):
    def sample_crops(step):
        rng = np.random.default_rng(step)
        boxes = [np.s_[5:7, y : y + 64 : 4, x : x + 64 : 4] for y, x in rng.integers(30, 160, (4, 2))]
        hu = [
            torch.tensor(np.stack([volume.voxels[box] for box in boxes])).float()[:, None]
            for volume in (motion_corrupted, motion_free)
        ]
        return {"motion_corrupted": equalise_histogram(hu[0]), "motion_free": equalise_histogram(hu[1])}

    @torch.no_grad()
    def compute_sampling_error(network):
        batch = sample_crops(10**6)
        torch.manual_seed(0)
        samples = EDM.generate_samples(
            lambda *x: network(batch["motion_corrupted"], *x), lambda: torch.randn_like(batch["motion_free"]), 12
        )
        return (samples - batch["motion_free"]).abs().mean()

    torch.manual_seed(0)
    model = PaperModel(8)
    trainer = Trainer(model, model.create_optimizers(4e-3))
    untrained_error = compute_sampling_error(model.network)
    list(trainer.train_model(sample_crops, 100, 0, Worker(torch.device("cpu"))))
    assert compute_sampling_error(trainer.ema_model.network) < untrained_error / 2


def test_a_model_with_a_crop_size_corrects_each_crop_in_its_position(motion_corrupted, tmp_path, monkeypatch):
    save_model(PaperModel(8), ModelCard("narrow", "paper", 8, 1, architecture={"crop": [4, 32]}), tmp_path / "narrow")
    input_shapes = set()

    def return_condition(self, network, *args):
        input_shapes.add(network.args[0].shape)
        return network.args[0]

    monkeypatch.setattr(type(EDM), "generate_samples", return_condition)
    scan = motion_corrupted.replace_voxels(motion_corrupted.voxels[:6].clip(-1000, 2000))
    result = load_corrector(tmp_path / "narrow", "cpu").correct_volume(scan)
    assert input_shapes == {(64, 1, 4, 32, 32)}
    assert abs(result.voxels - scan.voxels).max() <= 1


@pytest.mark.parametrize("crop", [(4, 48), (1, 32), (21, 32)])
def test_an_unsupported_crop_size_is_rejected(crop):
    with pytest.raises(InputError, match="A crop has 2 to 20 slices"):
        PaperModel(8, crop)


@pytest.mark.extended
def test_a_paper_model_corrects_a_scan_in_overlapping_stacks(motion_corrupted, tmp_path):
    save_model(PaperModel(8), ModelCard("narrow", "paper", 8, 1), tmp_path / "narrow")
    scan, progress_fractions = motion_corrupted.replace_voxels(motion_corrupted.voxels[:3, 20:-20]), []
    result = load_corrector(tmp_path / "narrow", "cpu").correct_volume(scan, tile=2, progress=progress_fractions.append)
    assert result.voxels.shape == scan.voxels.shape
    assert (result.voxels != scan.voxels).any(axis=(1, 2)).all()
    assert progress_fractions == [0.5, 1, 1]
