from dataclasses import replace

import pytest
import torch

from correction.engine.core.edm import Edm, SeededNoise


def predict_zero_residual(x, c_noise):
    """Return zeros: the EDM preconditioning alone is the ideal denoiser of N(0, σ_data²)."""
    return torch.zeros_like(x)


def build_noise_source(sample_indices=(0,), seed=0):
    return SeededNoise(seed, sample_indices, (20000,), torch.device("cpu"))


@pytest.mark.parametrize("edm", [Edm(), Edm(s_churn=0), Edm(s_churn=0, heun=False)])
def test_the_sampler_reproduces_a_known_distribution(edm):
    assert edm.generate_samples(predict_zero_residual, build_noise_source(), 200).std().item() == pytest.approx(
        0.5, rel=0.04
    )


def test_heun_s_method_is_more_accurate_than_euler_s():
    heun = Edm(s_churn=0)
    errors = [
        abs(sampler.generate_samples(predict_zero_residual, build_noise_source(), 25).std() - 0.5)
        for sampler in (heun, replace(heun, heun=False))
    ]
    assert errors[0] < errors[1] / 2


def test_fifty_steps_take_99_evaluations_from_sigma_80_to_0_002():
    sigmas = []
    Edm().generate_samples(
        lambda x, c_noise: sigmas.append((4 * c_noise).exp().item()) or x * 0, build_noise_source(), 50
    )
    assert (len(sigmas), sigmas[0], sigmas[-1]) == pytest.approx((99, 80, 0.002), rel=1e-4)


def test_the_loss_starts_at_one():
    torch.manual_seed(0)
    assert Edm().compute_loss(predict_zero_residual, 0.5 * torch.randn(200, 500)).item() == pytest.approx(1, rel=0.03)


def test_each_batch_draws_one_noise_level_from_each_quartile_of_the_log_normal():
    edm, z_scores = Edm(), []

    def record_noise_levels(x, c_noise):
        z_scores.append((4 * c_noise - edm.p_mean) / edm.p_std)
        return x

    torch.manual_seed(0)
    for _ in range(500):
        edm.compute_loss(record_noise_levels, torch.zeros(4, 1))
    z_scores = torch.stack(z_scores)
    assert torch.equal((4 * torch.special.ndtr(z_scores)).floor().sort().values, torch.arange(4.0).expand(500, 4))
    assert z_scores.std().item() == pytest.approx(1, abs=0.03)
    assert z_scores.mean(0).abs().max() < 0.15


def test_a_sample_s_noise_does_not_depend_on_its_batch():
    assert torch.equal(build_noise_source([3, 4, 5])()[1], build_noise_source([4])()[0])
    assert not torch.equal(build_noise_source([4], seed=1)(), build_noise_source([4])())
