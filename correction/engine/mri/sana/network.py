"""SANA-I2I's networks, built from diffusers modules. An `Architecture` is their JSON configuration."""

from typing import Any

import torch
from torch import Tensor, nn

from readerstudy.common.errors import InputError

try:
    from diffusers import AutoencoderDC, DPMSolverMultistepScheduler, SanaControlNetModel, SanaTransformer2DModel
except ImportError as error:
    raise InputError("SANA-I2I needs an extra: pip install 'readerstudy[sana]'.") from error

PRETRAINED_MODEL_ID = "Efficient-Large-Model/Sana_600M_512px_diffusers"
CONTROL_LAYERS = 7
TIMESTEPS = 1000
SMALL_LATENT_CHANNELS = 32
Architecture = dict[str, Any]


class Denoiser(nn.Module):
    """SANA's transformer and control branch, conditioned on an image latent instead of text."""

    def __init__(self, config: dict[str, Any]) -> None:
        super().__init__()
        self.transformer: Any = SanaTransformer2DModel.from_config(config)
        # The last block's output would never reach the transformer, which takes control from its second block on.
        control_layer_count = min(CONTROL_LAYERS, config["num_layers"] // 2)
        control_config = config | {"num_layers": control_layer_count}
        self.control: Any = SanaControlNetModel.from_config(control_config, return_unused_kwargs=True)[0]
        self.transformer.caption_projection = self.control.caption_projection = nn.Identity()
        for name in ("patch_embed", "time_embed", "caption_norm"):
            delattr(self.control, name)
            # Share the module without registering it again, so that files and optimizers contain each weight once.
            vars(self.control)[name] = getattr(self.transformer, name)

    def init_control_from_transformer(self) -> None:
        for control_block, block in zip(
            self.control.transformer_blocks, self.transformer.transformer_blocks, strict=False
        ):
            control_block.load_state_dict(block.state_dict())

    def forward(
        self, x: Tensor, timestep: Tensor, source: Tensor, condition_mask: Tensor, control_mask: Tensor
    ) -> Tensor:
        """Return the velocity towards noise. `x` and `source` are latents. Masks are per sample: 0 drops, 1 keeps."""
        y = self.transformer.patch_embed(source * condition_mask.view(-1, 1, 1, 1))
        (residuals,) = self.control(x, y, timestep, controlnet_cond=source, return_dict=False)
        residuals = [residual * control_mask.view(-1, 1, 1) for residual in residuals]
        return self.transformer(x, y, timestep, controlnet_block_samples=residuals, return_dict=False)[0].float()


def build_autoencoder(config: dict[str, Any]) -> Any:
    return AutoencoderDC.from_config(config)


def create_solver(flow_shift: float, step_count: int, device: torch.device) -> Any:
    scheduler: Any = DPMSolverMultistepScheduler(
        TIMESTEPS, prediction_type="flow_prediction", use_flow_sigmas=True, flow_shift=flow_shift
    )
    scheduler.set_timesteps(step_count, device)
    return scheduler


def build_small_architecture(width: int) -> Architecture:
    """Return an architecture that trains from scratch on a CPU: 8× compression and `width` transformer channels.

    The transformer has no position embedding, so it can train on crops. `SanaModel` explains the other keys.
    """
    if width % 32:
        raise InputError(f"The width of a small SANA-I2I is a multiple of 32, not {width}.")
    level_config = {
        "block_out_channels": [8, 16, 32, 64],
        "layers_per_block": [0, 1, 1, 1],
        "qkv_multiscales": [[]] * 4,
    }
    autoencoder = {
        f"{component}_{name}": value for component in ("encoder", "decoder") for name, value in level_config.items()
    }
    transformer = {
        "in_channels": SMALL_LATENT_CHANNELS,
        "out_channels": SMALL_LATENT_CHANNELS,
        "num_layers": 4,
        "num_attention_heads": width // 32,
        "attention_head_dim": 32,
        "num_cross_attention_heads": 1,
        "cross_attention_head_dim": 16,
        "cross_attention_dim": width,
        "caption_channels": 1,
    }
    return {
        "autoencoder": autoencoder | {"in_channels": 1, "latent_channels": SMALL_LATENT_CHANNELS},
        "transformer": transformer,
        "flow_shift": 3.0,
        "sampling_shift": 10.0,
        "size": 320,
        "companded": True,
        "residual_std": 0.5,
        "pretrained": False,
    }


def load_pretrained_weights(source: str) -> tuple[Architecture, dict[str, Tensor], dict[str, Tensor]]:
    """Return the architecture, autoencoder weights and transformer weights from a hub name or diffusers directory."""
    try:
        autoencoder: Any = AutoencoderDC.from_pretrained(source, subfolder="vae", use_safetensors=True)
        transformer: Any = SanaTransformer2DModel.from_pretrained(source, subfolder="transformer", use_safetensors=True)
        scheduler_config: Any = DPMSolverMultistepScheduler.load_config(source, subfolder="scheduler")
    except (OSError, ValueError) as error:
        raise InputError(
            f"Could not load Sana from {source}, which must be a hub name or a folder with transformer/, vae/ and "
            f"scheduler/ in it. {str(error).splitlines()[0]}"
        ) from error
    architecture = {
        "autoencoder": _get_public_config(autoencoder),
        "transformer": _get_public_config(transformer),
        "flow_shift": scheduler_config.get("flow_shift", 1.0),
        "size": transformer.config.sample_size * autoencoder.spatial_compression_ratio,
        "pretrained": True,
    }
    weights = {name: tensor for name, tensor in transformer.state_dict().items() if "caption_projection" not in name}
    return architecture, autoencoder.state_dict(), weights


def _get_public_config(network: Any) -> dict[str, Any]:
    """Return `network.config` without diffusers' private entries, one of which is the source directory."""
    return {name: value for name, value in network.config.items() if not name.startswith("_")}
