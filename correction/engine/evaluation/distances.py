"""FID and KID between two unpaired sets of slices, by torchmetrics' formulas on Inception v3 features."""

import warnings
from collections.abc import Callable
from importlib import import_module
from typing import Any

import torch
import torch.nn.functional as F
from safetensors.torch import load_file
from torch import Tensor, nn

from correction.engine.core.mr_stack import MriStack
from correction.engine.evaluation.inception import INPUT_SIZE, InceptionFeatures
from imaging.volume import Volume
from readerstudy.common.errors import InputError

INCEPTION_REPOSITORY = "timm/inception_v3.tv_in1k"
REQUIRED_MODULES = ("huggingface_hub", "torchmetrics")
MIN_IMAGES = 20
KID_SUBSET_COUNT, KID_MAX_SUBSET_SIZE = 100, 1000
BATCH_SIZE = 16


def validate_slice_count(slice_count: int, set_name: str) -> None:
    if slice_count < MIN_IMAGES:
        raise InputError(
            f"FID and KID need at least {MIN_IMAGES} slices in each set, and the {set_name} scans have {slice_count}."
        )


def load_feature_extractor(device: torch.device) -> Callable[[Volume], Tensor]:
    """Return a function from a volume to (slices, 2048) features. First use downloads weights from Hugging Face."""
    hub, _ = map(_import_optional, REQUIRED_MODULES)
    try:
        path = hub.hf_hub_download(INCEPTION_REPOSITORY, "model.safetensors")
    except Exception as error:  # The hub's errors have no common base.
        raise InputError(
            f"Could not download {INCEPTION_REPOSITORY} from Hugging Face: {str(error).splitlines()[0]} On a machine "
            f"that reaches it, run `hf download {INCEPTION_REPOSITORY} model.safetensors`, and copy "
            "~/.cache/huggingface to this one."
        ) from error
    network = InceptionFeatures(load_file(path, str(device)))

    @torch.inference_mode()
    def extract_features(volume: Volume) -> Tensor:
        batches = MriStack(volume).to_normalized_tensor().clamp(0, 1)[:, None].split(BATCH_SIZE)
        resized_batches = (
            F.interpolate(batch.to(device), INPUT_SIZE, mode="bilinear", antialias=True) for batch in batches
        )
        return torch.cat([network((2 * batch - 1).expand(-1, 3, -1, -1)).cpu() for batch in resized_batches])

    return extract_features


class _PrecomputedFeatures(nn.Module):
    """An identity module that passes precomputed features to torchmetrics, which expects a feature network."""

    def __init__(self, feature_count: int) -> None:
        super().__init__()
        self.num_features = feature_count

    def forward(self, features: Tensor) -> Tensor:
        return features


def compute_fid_and_kid(clean_features: Tensor, test_features: Tensor, seed: int = 0) -> dict[str, float]:
    """Return FID and KID of two (images, features) tensors. KID subsets are half the smaller set, at most 1000."""
    validate_slice_count(len(clean_features), "clean")
    validate_slice_count(len(test_features), "moving")
    feature_module, subset_size = (
        _PrecomputedFeatures(clean_features.shape[1]),
        min(KID_MAX_SUBSET_SIZE, len(clean_features) // 2, len(test_features) // 2),
    )
    fid = _import_optional("torchmetrics.image.fid").FrechetInceptionDistance(feature_module)
    # The constructor always warns that it stores all features in memory.
    with warnings.catch_warnings(action="ignore"):
        kid = _import_optional("torchmetrics.image.kid").KernelInceptionDistance(
            feature_module, KID_SUBSET_COUNT, subset_size
        )
    for metric in (fid, kid):
        metric.update(clean_features.double(), real=True)
        metric.update(test_features.double(), real=False)
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(seed)
        kid_mean, kid_std = kid.compute()
    return {"fid": float(fid.compute()), "kid": float(kid_mean), "kid_sd": float(kid_std)}


def _import_optional(module_name: str) -> Any:
    try:
        return import_module(module_name)
    except ImportError as error:
        raise InputError(f"FID and KID need {error.name}. Run: pip install {' '.join(REQUIRED_MODULES)}") from error
