"""The networks that restore a motion-corrupted slice. Inputs are HU at 1 mm; side lengths are multiples of 16."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from correction.engine.core.intensity import apply_soft_window, compand_hu, expand_to_hu
from correction.engine.core.layers import ResidualBlock, init_near_zero_

NEIGHBOUR_OFFSETS = (-3, -2, -1, 0, 1, 2, 3)
CENTRE_INDEX = NEIGHBOUR_OFFSETS.index(0)


@dataclass(frozen=True)
class Estimate:
    """companded: the first estimate, (batch, 1, rows, columns). log_scale: its log expected error, at 2 mm."""

    companded: Tensor
    log_scale: Tensor
    features: Tensor

    @property
    def hu(self) -> Tensor:
        return expand_to_hu(self.companded)

    @property
    def error_scale(self) -> Tensor:
        return F.interpolate(self.log_scale.exp(), scale_factor=2)


class Restorer(nn.Module):
    """A U-Net that computes the first estimate from an aligned slice and its neighbours.

    Each pixel blends three predictions: the input minus a streak term, which preserves lesions and noise; synthesised
    soft tissue, where a ghost of bone or air hides it; and the input plus a correction on the HU scale of bone.
    """

    def __init__(self, widths: Sequence[int], extra_channel_count: int = 0) -> None:
        super().__init__()
        self.stem = nn.Conv2d(9 * len(NEIGHBOUR_OFFSETS) + 1 + extra_channel_count, widths[0], 1)
        self.encoders = nn.ModuleList(ResidualBlock(width) for width in widths)
        self.downs = nn.ModuleList(
            nn.Conv2d(fine_width, coarse_width, 2, stride=2) for fine_width, coarse_width in pairwise(widths)
        )
        self.middle = nn.Sequential(ResidualBlock(widths[-1]), ResidualBlock(widths[-1]))
        self.ups = nn.ModuleList(
            nn.Conv2d(coarse_width, 4 * fine_width, 1) for fine_width, coarse_width in pairwise(widths)
        )
        self.decoders = nn.ModuleList(ResidualBlock(width) for width in widths[:-1])
        self.head = init_near_zero_(nn.Conv2d(widths[0], 32, 3, padding=1))

    def forward(
        self, stacks: Tensor, is_moved: Tensor, images: Tensor | None = None, features: Tensor | None = None
    ) -> Estimate:
        """Return the estimate of the motion-free centre slice of each of `stacks`.

        stacks: (batch, neighbours, rows, columns) HU. is_moved: (batch, neighbours), 1 where acquired during motion.
        images, features: the extra channels, four for each image and one for each feature.
        """
        packed_stacks = F.pixel_unshuffle(stacks, 2).contiguous(memory_format=torch.channels_last)
        flags = F.pad(is_moved, (0, 1), value=1)[..., None, None].expand(-1, -1, *packed_stacks.shape[2:])
        flags = flags.contiguous(memory_format=torch.channels_last)
        channels = [2 * apply_soft_window(packed_stacks), packed_stacks / 600, flags - 0.5]
        if images is not None and features is not None:
            channels += [
                F.pixel_unshuffle(images, 2),
                features[..., None, None].expand(-1, -1, *packed_stacks.shape[2:]),
            ]
        x = self.stem(torch.cat(channels, dim=1).contiguous(memory_format=torch.channels_last))
        skips = []
        for encoder, down in zip(self.encoders, self.downs, strict=False):
            skips.append(encoder(x))
            x = down(skips[-1])
        x = self.middle(self.encoders[-1](x))
        for up, decoder, skip in reversed(list(zip(self.ups, self.decoders, skips, strict=True))):
            x = decoder(F.pixel_shuffle(up(x), 2).add_(skip))
        outputs = self.head(x).contiguous().float()
        streak, tissue, bone, tissue_logit, bone_logit, scale_output = outputs[:, :24].split(4, dim=1)
        centre_hu = packed_stacks[:, 4 * CENTRE_INDEX : 4 * CENTRE_INDEX + 4].contiguous()
        blend = compand_hu(centre_hu - 25 * streak).lerp(1.5 * (tissue / 3).tanh(), (2 * tissue_logit - 2).sigmoid())
        blend = blend.lerp(compand_hu(centre_hu + 400 * bone), (2 * bone_logit - 2).sigmoid())
        log_scale = (scale_output.mean(1, keepdim=True) - 2).clamp(-5, 1)
        return Estimate(F.pixel_shuffle(blend, 2), log_scale, x)


class Denoiser(nn.Module):
    """The diffusion network for the residual of the first estimate, in units of that estimate's expected error."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.condition = nn.Conv2d(width + 5, width, 1)
        self.noisy = nn.Conv2d(4, width, 3, padding=1)
        self.level = nn.Sequential(nn.Linear(1, width), nn.SiLU(), nn.Linear(width, 2 * width))
        self.body = nn.Sequential(ResidualBlock(width), init_near_zero_(nn.Conv2d(width, 4, 3, padding=1)))

    def encode_context(self, estimate: Estimate) -> Tensor:
        """Return the conditioning features, which are the same at every step."""
        parts = [estimate.features.float(), F.pixel_unshuffle(estimate.companded, 2), estimate.log_scale]
        return self.condition(torch.cat(parts, dim=1).contiguous(memory_format=torch.channels_last))

    def forward(self, context: Tensor, x: Tensor, c_noise: Tensor) -> Tensor:
        gain, shift = self.level(4 * c_noise[:, None])[..., None, None].chunk(2, dim=1)
        noisy_features = self.noisy(F.pixel_unshuffle(x, 2).contiguous(memory_format=torch.channels_last))
        return F.pixel_shuffle(self.body(noisy_features * (1 + gain) + shift + context), 2)
