"""The networks of the bundled MRI model. Images are (batch, 1, readout, phase), of any size, bright tissue near 1."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from correction.engine.core.layers import ResidualBlock, init_near_zero_
from correction.engine.mri.physics import lines
from correction.engine.mri.physics.lines import LineNetwork

STAGE_COUNT = 3
MAX_STRIDE = 8
# Artifacts are about a tenth as strong as the image.
ARTIFACT_GAIN = 10


class MotionDetector(nn.Module):
    """Outputs the line state, and a logit that the slice has motion with phase encoding along its last axis."""

    def __init__(self) -> None:
        super().__init__()
        self.lines = LineNetwork(lines.INPUT_FEATURE_COUNT, (1, 2, 4, 1))
        self.verdict = nn.Sequential(nn.Linear(2 * lines.WIDTH, lines.WIDTH), nn.ReLU(), nn.Linear(lines.WIDTH, 1))

    def forward(self, acquired: Tensor, neighbours: Tensor) -> tuple[Tensor, Tensor]:
        line_state = self.lines(lines.compute_line_features(acquired, neighbours))
        pooled_features = torch.cat([line_state.relu().mean((2, 3)), line_state.amax((2, 3)) / 4], dim=1)
        return line_state, self.verdict(pooled_features)[:, 0].float()


class Stage(nn.Module):
    """A small U-Net that adds the previous stage's features at each level."""

    def __init__(self, width: int) -> None:
        super().__init__()
        middle_width, coarse_width = 3 * width // 2, 2 * width
        self.stem = nn.Conv2d(4 * 8, width, 1)
        self.down, self.further_down = (
            nn.Conv2d(width, middle_width, 2, stride=2),
            nn.Conv2d(middle_width, coarse_width, 2, stride=2),
        )
        self.coarse, self.middle = ResidualBlock(coarse_width), ResidualBlock(middle_width)
        self.further_up, self.up = nn.Conv2d(coarse_width, 4 * middle_width, 1), nn.Conv2d(middle_width, 4 * width, 1)
        self.fine = nn.Conv2d(width, width, 3, padding=1)
        self.head = init_near_zero_(nn.Conv2d(width, 21, 1))

    def forward(
        self, input_channels: Tensor, previous_features: Sequence[Tensor | float]
    ) -> tuple[Tensor, list[Tensor]]:
        fine_features = self.stem(input_channels) + previous_features[0]
        middle_features = self.down(fine_features.relu()) + previous_features[1]
        coarse_features = self.coarse(self.further_down(middle_features) + previous_features[2])
        middle_features = self.middle(_unpack_pixels(self.further_up(coarse_features)) + middle_features)
        fine_features = _unpack_pixels(self.up(middle_features)) + fine_features
        fine_features = self.fine(fine_features).relu_() + fine_features
        return self.head(fine_features), [fine_features, middle_features, coarse_features]


@dataclass(frozen=True)
class Estimate:
    """images: one per stage. line_logits: (batch, stages + 1, lines). log_scale: log expected error per 2×2 pixels."""

    images: list[Tensor]
    line_logits: Tensor
    log_scale: Tensor


class Restorer(nn.Module):
    """Alternates between the image and k-space lines, so that the receptive field spans the whole phase axis.

    Each stage receives the image component in the lines that are probably corrupted, and the neighbours' difference in
    those lines. It outputs one update that is limited to those lines and one that is not, because taking the magnitude
    spreads a background ghost over all lines.
    """

    def __init__(self, width: int) -> None:
        super().__init__()
        self.stages = nn.ModuleList(Stage(width) for _ in range(STAGE_COUNT))
        self.lines = nn.ModuleList(LineNetwork(lines.STAGE_FEATURE_COUNT, (1, 3)) for _ in range(STAGE_COUNT))
        self.gates = nn.ModuleList(nn.Conv2d(lines.WIDTH, 6, 1) for _ in range(STAGE_COUNT + 1))

    def forward(self, acquired: Tensor, neighbours: Tensor, line_state: Tensor) -> Estimate:
        rows, line_count = acquired.shape[2:]
        image = acquired
        features: list[Any] = [0.0] * 3
        acquired_spectrum = spectrum = torch.fft.rfft(acquired, norm="ortho")
        neighbour_spectra = torch.fft.rfft(neighbours, norm="ortho")
        logits = self.gates[0](line_state).float()
        images, line_logits = [], [logits[:, 0]]
        for stage, line_network, gate in zip(self.stages, self.lines, self.gates[1:], strict=True):
            bands = torch.cat([spectrum, spectrum, neighbour_spectra - spectrum, acquired_spectrum - spectrum], dim=1)
            bands = torch.fft.irfft(
                _scale_spectra(bands, ARTIFACT_GAIN * _compute_line_gains(logits)[:, :5]), line_count, norm="ortho"
            )
            log_image = image.detach().clamp(min=0).add_(0.01).log_().add_(2.5)
            input_channels = torch.cat([4 * image - 1, log_image, ARTIFACT_GAIN * (acquired - image), bands], dim=1)
            outputs, features = stage(pack_pixels(input_channels), features)
            outputs = outputs.float().contiguous()
            output_channels = F.pixel_shuffle(outputs[:, :20], 2)[..., :rows, :line_count]
            unconstrained_update, band_limited_update, background_gain, neighbour_weights = output_channels.split(
                [1, 1, 1, 2], dim=1
            )
            band_limited_update = band_limited_update + ((neighbour_weights + 0.1) * bands[:, 2:4]).sum(1, keepdim=True)
            proposed_spectrum = torch.fft.rfft(band_limited_update / ARTIFACT_GAIN, norm="ortho")
            line_state = line_network(
                lines.compute_stage_features(proposed_spectrum, acquired_spectrum - spectrum, spectrum), line_state
            )
            logits = gate(line_state).float()
            change = torch.fft.irfft(
                _scale_spectra(proposed_spectrum, 3 * _compute_line_gains(logits)[:, 5:]), line_count, norm="ortho"
            )
            image = (
                image
                + change
                + (unconstrained_update + background_gain * image.detach().clamp(max=0.15) * 20) / (3 * ARTIFACT_GAIN)
            )
            spectrum = torch.fft.rfft(image.detach(), norm="ortho")
            images.append(image)
            line_logits.append(logits[:, 0])
        log_scale = (outputs[:, 20:] - 4).clamp(-7, 0)
        return Estimate(images, torch.cat(line_logits, dim=1), log_scale)


def pack_pixels(images: Tensor) -> Tensor:
    """Pad `images` to a multiple of MAX_STRIDE, and move each 2×2 pixel block into channels."""
    rows, line_count = images.shape[2:]
    if rows % MAX_STRIDE or line_count % MAX_STRIDE:
        images = F.pad(images, (0, -line_count % MAX_STRIDE, 0, -rows % MAX_STRIDE), mode="replicate")
    return F.pixel_unshuffle(images, 2).contiguous(memory_format=torch.channels_last)


def _unpack_pixels(features: Tensor) -> Tensor:
    """Return `features` with each four channels rearranged as a 2×2 pixel block. Faster than `pixel_shuffle`."""
    batch_size, channels, rows, columns = features.shape
    halves = features.permute(0, 2, 3, 1).reshape(batch_size, rows, columns, 2, channels // 2).transpose(2, 3)
    return halves.reshape(batch_size, 2 * rows, 2 * columns, channels // 4).permute(0, 3, 1, 2)


def _scale_spectra(spectra: Tensor, gains: Tensor) -> Tensor:
    """Multiply `spectra` by `gains` in real arithmetic, which is several times faster than a complex product."""
    return torch.view_as_complex(
        (torch.view_as_real(spectra).flatten(3) * gains.repeat_interleave(2, 3)).unflatten(3, (-1, 2))
    )


def _compute_line_gains(logits: Tensor) -> Tensor:
    """Return six gains per line: corrupted, uncertain, previous slice, next slice, reliable, and modifiable.

    Logit 0 is trained to detect corrupted lines, and the others are offsets from it or from its negative. Lines 0 and 1
    have zero gain, which preserves the mean intensity.
    """
    corruption_logit = logits[:, :1].detach()
    signs = logits.new_tensor([1, 1, 1, -1, 1]).view(-1, 1, 1)
    gains = torch.cat([corruption_logit, logits[:, 1:] + signs * corruption_logit], dim=1)
    return F.pad(gains[..., 2:].sigmoid(), (2, 0))
