import torch

from correction.engine.ct.physics.correction import MAX_DARKENING_HU, combine_stages

REFINED = torch.full((3,), 30.0)


def test_a_finding_inside_a_dark_artifact_of_the_scan_preserves_its_contrast():
    scan = torch.tensor([-10.0, -2, -10])
    solution = torch.tensor([0.0, 20, 0])
    assert combine_stages(solution, REFINED, scan).tolist() == solution.tolist()


def test_an_undershoot_that_the_scan_lacks_is_removed():
    scan = torch.full((3,), 35.0)
    solution = torch.tensor([30.0, -20, 30])
    assert combine_stages(solution, REFINED, scan).tolist() == [30, 30 - MAX_DARKENING_HU, 30]
