import pytest
import torch

from correction.engine.core import align


def build_shifted_stack(motion_free, slabs):
    hu = torch.from_numpy(motion_free.voxels).float()
    transforms = torch.eye(2, 3).repeat(len(hu), 1, 1)
    for slice_range, shift in slabs:
        transforms[slice_range, :, 2] = torch.tensor(shift)
    return align.compute_thumbnails(align.warp_slices(hu, transforms)), transforms[:, :, 2]


@pytest.mark.parametrize(
    "slabs",
    [
        [(slice(3, 7), (5.0, -3.0))],
        [(slice(2, 6), (-4.0, 6.0)), (slice(6, 10), (3.0, 1.0))],
        [(slice(9, 12), (0.0, 4.0))],
    ],
)
def test_each_slab_s_shift_is_estimated_to_within_a_millimetre(motion_free, slabs):
    thumbnails, shifts = build_shifted_stack(motion_free, slabs)
    has_motion = shifts.any(dim=1)
    transforms = align.estimate_transforms(thumbnails, has_motion)
    assert (transforms[:, :, 2] + shifts).abs().max() < 1
    assert (transforms[~has_motion] == torch.eye(2, 3)).all()


def test_batching_a_long_stack_produces_the_same_transforms(motion_free, monkeypatch):
    thumbnails, shifts = build_shifted_stack(motion_free, [(slice(3, 7), (5.0, -3.0))])
    expected = align.estimate_transforms(thumbnails, shifts.any(dim=1), 2)
    monkeypatch.setattr(align, "SLICE_BATCH_SIZE", 3)
    assert torch.allclose(align.estimate_transforms(thumbnails, shifts.any(dim=1), 2), expected, atol=1e-3)


def test_a_rotation_is_about_the_given_origin_for_any_pixel_spacing():
    image = torch.zeros(1, 41, 81)
    image[0, 25, 60] = 1
    rotation_90_degrees = torch.tensor([[[0.0, -1, 0], [1, 0, 0]]])
    assert align.warp_slices(image, rotation_90_degrees, (2, 0.5), (10, 10))[0, 25, 60] == pytest.approx(1, abs=1e-4)
