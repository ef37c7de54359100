"""Detection of motion-corrupted phase-encoding lines. Images are (batch, channels, readout, phase).

A magnitude image is real, so its spectrum is conjugate-symmetric and has phase // 2 + 1 distinct lines.
"""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

WIDTH = 48
INPUT_FEATURE_COUNT, STAGE_FEATURE_COUNT = 56, 24


class LineNetwork(nn.Module):
    """Convolutions along the line axis that update `line_state`, (batch, channels, 1, lines), from new features."""

    def __init__(self, feature_count: int, dilations: tuple[int, ...]) -> None:
        super().__init__()
        self.stem = nn.Conv2d(feature_count, WIDTH, (1, 3), padding=(0, 1))
        self.near = nn.ModuleList(
            nn.Conv2d(WIDTH, WIDTH, (1, 5), padding=(0, 2 * dilation), dilation=(1, dilation)) for dilation in dilations
        )
        self.mix = nn.ModuleList(nn.Conv2d(WIDTH, WIDTH, 1) for _ in dilations)
        self.overall = nn.Conv2d(WIDTH, WIDTH, 1)

    def forward(self, features: Tensor, line_state: Tensor | float = 0.0) -> Tensor:
        x = self.stem(features[:, :, None].contiguous(memory_format=torch.channels_last)) + line_state
        x = x + self.overall(x.relu().mean(3, keepdim=True))
        for convolution, projection in zip(self.near, self.mix, strict=True):
            x = x + projection(convolution(x).relu_())
        return x


@torch.no_grad()
def compute_line_features(acquired_images: Tensor, neighbours: Tensor) -> Tensor:
    """Return (batch, INPUT_FEATURE_COUNT, lines) features. `neighbours` has the two adjacent slices as channels.

    A corrupted line has low power, low coherence with the next line and the adjacent slices, and causes ringing in
    uniform regions.
    """
    readout_difference, phase_difference, log_images = (
        _compute_difference(acquired_images, 2),
        _compute_difference(acquired_images, 3),
        (acquired_images.clamp(min=0) + 0.02).log(),
    )
    edges = torch.cat([phase_difference, readout_difference, _compute_difference(readout_difference, 2)], dim=1)
    normalized_edges = torch.cat(
        [edges / (edges.abs() + 0.02), _compute_difference(log_images, 3), _compute_difference(log_images, 2)], dim=1
    )
    edges, normalized_edges = torch.fft.rfft(edges, norm="ortho"), torch.fft.rfft(normalized_edges, norm="ortho")
    edge_power, normalized_power = _compute_power(edges), _compute_power(normalized_edges)
    edge_channels = [0, 1, 2, 0, 1]
    correlation = (
        _compute_cross_power(normalized_edges, edges[:, edge_channels])
        / (normalized_power * edge_power[:, edge_channels]).sqrt()
    )
    phase_coherence = (edges[..., 1:] * edges[..., :-1].conj()).mean(2) / (
        edge_power[..., 1:] * edge_power[..., :-1]
    ).sqrt()
    # Remove the constant phase difference between adjacent lines that the object's position causes.
    phase_coherence = F.pad((phase_coherence * phase_coherence.sum(2, keepdim=True).sgn().conj()).real, (1, 0))
    powers, correlations = [edge_power, normalized_power], [correlation, phase_coherence]
    for channel, axis in ((0, 3), (1, 2)):
        neighbour_spectra = torch.fft.rfft(_compute_difference(neighbours, axis), norm="ortho")
        power, centre_power = _compute_power(neighbour_spectra), edge_power[:, channel, None]
        powers.append(power / centre_power)
        correlations.append(
            _compute_cross_power(neighbour_spectra, edges[:, channel, None]) / (power * centre_power).sqrt()
        )
        correlations.append(
            _compute_cross_power(neighbour_spectra[:, :1], neighbour_spectra[:, 1:])
            / power.sqrt().prod(1, keepdim=True)
        )
    return _encode_features(torch.cat(powers, dim=1), torch.cat(correlations, dim=1))


@torch.no_grad()
def compute_stage_features(proposed_change: Tensor, accumulated_change: Tensor, estimate: Tensor) -> Tensor:
    """Return (batch, STAGE_FEATURE_COUNT, lines) features. The arguments are spectra along the phase axis."""
    changes = torch.cat(
        [
            proposed_change,
            accumulated_change,
            _compute_difference(proposed_change, 2),
            _compute_difference(accumulated_change, 2),
        ],
        dim=1,
    )
    images = torch.cat([estimate, _compute_difference(estimate, 2)], dim=1)
    change_power, image_power = _compute_power(changes), _compute_power(images)[:, [0, 0, 1, 1]]
    correlation = _compute_cross_power(changes, images[:, [0, 0, 1, 1]]) / (change_power * image_power).sqrt()
    return _encode_features(torch.cat([change_power / image_power, image_power[:, 1:3]], dim=1), correlation)


def _encode_features(powers: Tensor, correlations: Tensor) -> Tensor:
    """Concatenate the log powers, the correlations, their deviations from the local mean, and a position encoding."""
    batch_size, _, line_count = powers.shape
    log_powers = powers.log()
    line_statistics = torch.cat([log_powers, 3 * correlations], dim=1)
    local_deviation = line_statistics - F.avg_pool1d(line_statistics, 13, 1, 6, count_include_pad=False)
    index = torch.arange(line_count, device=powers.device)
    position_encoding = torch.stack([2 * index / line_count - 1, (index + 1).log() - 3.5, (-index / 8).exp() * 2])
    mean_log_power = (log_powers.mean((1, 2), keepdim=True) / 4 + 1).expand(-1, 1, line_count)
    parts = [
        (log_powers + 5) / 3,
        2 * correlations,
        3 * local_deviation.clamp(-1.5, 1.5),
        position_encoding.expand(batch_size, -1, -1),
        mean_log_power,
    ]
    return torch.cat(parts, dim=1)


def _compute_difference(images: Tensor, axis: int) -> Tensor:
    return images - images.roll(1, axis)


def _compute_cross_power(first_spectra: Tensor, second_spectra: Tensor) -> Tensor:
    return (torch.view_as_real(first_spectra) * torch.view_as_real(second_spectra)).mean(2).sum(-1)


def _compute_power(spectra: Tensor) -> Tensor:
    return _compute_cross_power(spectra, spectra) + 1e-9
