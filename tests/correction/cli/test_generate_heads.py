import csv
from collections import Counter

import numpy as np
import pytest
from django.core.management import CommandError, call_command

from correction.engine.simulation.ct.anatomy.brain import FINDINGS
from correction.engine.simulation.ct.anatomy.heads import generate_head
from correction.engine.simulation.ct.cohort import sample_findings
from imaging.files import read_volume


def test_each_case_has_two_scans_on_one_grid_and_a_row_of_truth(heads_directory):
    rows = list(csv.DictReader((heads_directory / "truth.csv").read_text().splitlines()))
    assert [[name for name in FINDINGS if row[name] == "1"] for row in rows] == sample_findings(2, 3)
    for row in rows:
        motion, reference = (
            read_volume(heads_directory / row["case"] / name) for name in ("motion.nii", "reference.nii")
        )
        assert motion.voxels.shape == reference.voxels.shape == (10, 256, 256)
        assert abs(motion.voxels - reference.voxels).max() > 300


@pytest.mark.parametrize("case_count", [8, 10, 67])
def test_every_finding_is_in_a_third_of_the_cases(case_count):
    counts = Counter(name for findings in sample_findings(case_count, 1) for name in findings)
    assert counts == dict.fromkeys(FINDINGS, round(case_count / 3))


@pytest.mark.parametrize("finding", FINDINGS)
def test_every_finding_has_visible_contrast_and_volume(finding):
    z_positions_mm = np.arange(-5.0, 25, 5)
    normal_head, abnormal_head = (
        generate_head(z_positions_mm, names, np.random.default_rng(2)) for names in ([], [finding])
    )
    assert ((abnormal_head - normal_head).abs() > 15).sum() * 5 > 1000


def test_an_earlier_set_is_not_overwritten(heads_directory):
    with pytest.raises(CommandError, match="already exists"):
        call_command("generate_heads", heads_directory, cases=1)
