"""The published CT model's 3D U-Net. Tensors are (batch, channels, slices, rows, columns)."""

import math
from collections.abc import Callable
from functools import partial
from itertools import pairwise

import torch
import torch.nn.functional as F
from torch import Tensor, nn

WIDTH_MULTIPLIERS = (1, 2, 4, 8)
HEAD_COUNT, HEAD_WIDTH = 4, 32
IN_PLANE_STRIDE = (1, 2, 2)
MAX_GROUP_COUNT = 8
INITIAL_STEM_GAIN, INITIAL_BLOCK_GAIN = 3.0, 0.5
FREQUENCY_COUNT, INITIAL_FREQUENCY_COUNT = 16, 6


def _create_group_norm(width: int, min_group_size: int) -> nn.GroupNorm:
    return nn.GroupNorm(math.gcd(MAX_GROUP_COUNT, width, max(1, width // min_group_size)), width)


class Block(nn.Module):
    """A residual block of two convolutions. The noise embedding scales and shifts the output of the first."""

    def __init__(self, width_in: int, width: int, embedding_width: int, min_group_size: int) -> None:
        super().__init__()
        first_norm, second_norm = (_create_group_norm(width, min_group_size) for _ in range(2))
        nn.init.constant_(second_norm.weight, INITIAL_BLOCK_GAIN)
        self.level = nn.Sequential(nn.SiLU(), nn.Linear(embedding_width, 2 * width))
        self.first = nn.Sequential(nn.Conv3d(width_in, width, 3, padding=1), first_norm)
        self.second = nn.Sequential(nn.SiLU(), nn.Conv3d(width, width, 3, padding=1), second_norm, nn.SiLU())
        self.shortcut = nn.Conv3d(width_in, width, 1) if width_in != width else nn.Identity()

    def forward(self, x: Tensor, noise_embedding: Tensor) -> Tensor:
        gain, shift = self.level(noise_embedding)[..., None, None, None].chunk(2, dim=1)
        return self.second(self.first(x) * (1 + gain) + shift) + self.shortcut(x)


class Attention(nn.Module):
    """Self-attention over all voxels: linear attention if `linear` is true, otherwise softmax attention."""

    def __init__(self, width: int, *, linear: bool) -> None:
        super().__init__()
        self.is_linear = linear
        self.inward = nn.Sequential(
            nn.RMSNorm(width, eps=1e-6), nn.Linear(width, 3 * HEAD_COUNT * HEAD_WIDTH, bias=False)
        )
        self.outward = nn.Linear(HEAD_COUNT * HEAD_WIDTH, width)

    def forward(self, x: Tensor) -> Tensor:
        tokens = self.inward(x.flatten(2).mT.float())
        q, k, v = tokens.unflatten(-1, (3, HEAD_COUNT, HEAD_WIDTH)).permute(2, 0, 3, 1, 4)
        attention_output = (
            q.softmax(-1) @ (k.softmax(-2).mT @ v) if self.is_linear else F.scaled_dot_product_attention(q, k, v)
        )
        return x + self.outward(attention_output.transpose(1, 2).flatten(2)).mT.reshape(x.shape)


class Level(nn.Module):
    def __init__(self, depth: int, width_in: int, width: int, create_block: Callable[[int, int], Block]) -> None:
        super().__init__()
        self.first, self.second = create_block(width_in, width), create_block(width_in, width)
        self.attention = Attention(width, linear=depth == 2) if depth >= 2 else nn.Identity()


class UNet3d(nn.Module):
    """Takes the noisy and the corrupted volume as two channels. Row and column counts must be multiples of 8.

    min_group_size: the fewest channels that a group normalisation pools, where a layer has that many.
    """

    def __init__(self, width: int, min_group_size: int = 1) -> None:
        super().__init__()
        widths = [width, *(width * multiplier for multiplier in WIDTH_MULTIPLIERS)]
        embedding_width, max_depth = 4 * width, len(WIDTH_MULTIPLIERS) - 1
        create_block = partial(Block, embedding_width=embedding_width, min_group_size=min_group_size)
        self.level = nn.Sequential(
            nn.Linear(2 * FREQUENCY_COUNT, embedding_width), nn.GELU(), nn.Linear(embedding_width, embedding_width)
        )
        self.stem = nn.Conv3d(2, width, 7, padding=3)
        self.encoders, self.downs, self.decoders, self.ups = (nn.ModuleList() for _ in range(4))
        for depth, (fine_width, coarse_width) in enumerate(pairwise(widths)):
            self.encoders.append(Level(depth, fine_width, fine_width, create_block))
            self.decoders.append(Level(depth, coarse_width + fine_width, coarse_width, create_block))
            downsample = nn.Conv3d(fine_width, coarse_width, IN_PLANE_STRIDE, stride=IN_PLANE_STRIDE)
            self.downs.append(downsample if depth < max_depth else nn.Conv3d(fine_width, coarse_width, 3, padding=1))
            upsample = nn.Upsample(scale_factor=IN_PLANE_STRIDE) if depth else nn.Identity()
            self.ups.append(nn.Sequential(upsample, nn.Conv3d(coarse_width, fine_width, 3, padding=1)))
        self.middle = Level(max_depth, widths[-1], widths[-1], create_block)
        self.final = create_block(2 * width, width)
        self.head = nn.Conv3d(width, 1, 1)
        self._initialize_weights()

    @torch.no_grad()
    def _initialize_weights(self) -> None:
        """Start from weights with which a copy of the corrupted volume is quick to learn."""
        output_layers = [self.head, *(module.outward for module in self.modules() if isinstance(module, Attention))]
        for parameter in nn.ModuleList([self.stem, *output_layers]).parameters():
            parameter.zero_()
        # Random 7×7×7 kernels would blur the input. Each channel starts as another mixture of the two centre voxels.
        angles = torch.arange(len(self.stem.weight)) * math.pi / len(self.stem.weight)
        self.stem.weight[:, :, 3, 3, 3] = INITIAL_STEM_GAIN * torch.stack([angles.cos(), angles.sin()], dim=1)
        # With only low frequencies, the embedding generalises to the noise levels that training rarely draws.
        self.get_parameter("level.0.weight").unflatten(1, (2, FREQUENCY_COUNT))[..., INITIAL_FREQUENCY_COUNT:] = 0

    def forward(self, corrupted: Tensor, noisy: Tensor, c_noise: Tensor) -> Tensor:
        angles = c_noise[:, None] * torch.logspace(0, 1.5, FREQUENCY_COUNT, device=c_noise.device)
        noise_embedding = self.level(torch.cat([angles.cos(), angles.sin()], dim=1))
        x = self.stem(torch.cat([noisy, corrupted], dim=1))
        skips = [x]
        encoder: Level
        for depth, encoder in enumerate(self.encoders):  # type: ignore[assignment]
            skips.append(encoder.first(x, noise_embedding))
            skips.append(encoder.attention(encoder.second(skips[-1], noise_embedding)))
            x = self.downs[depth](skips[-1])
        x = self.middle.second(self.middle.attention(self.middle.first(x, noise_embedding)), noise_embedding)
        decoder: Level
        for depth, decoder in reversed(list(enumerate(self.decoders))):  # type: ignore[assignment]
            x = decoder.first(torch.cat([x, skips.pop()], dim=1), noise_embedding)
            x = decoder.attention(decoder.second(torch.cat([x, skips.pop()], dim=1), noise_embedding))
            x = self.ups[depth](x)
        return self.head(self.final(torch.cat([x, skips.pop()], dim=1), noise_embedding))
