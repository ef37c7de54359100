import io

import numpy as np
import pytest
from django.urls import reverse
from PIL import Image

from correction import arms
from correction.engine.core.model_card import BUNDLED_MODEL_PATHS, read_card
from readerstudy.common.errors import InputError
from readerstudy.design.protocol_templates import REFERENCE_ARM, TEMPLATES
from readerstudy.jobs import job_queue
from readerstudy.launch import launching
from readerstudy.models import Series
from readerstudy.reading.windows import get_series_windows
from tests.factories import add_case, create_study_fixture
from tests.mr_scans import make_abdomen_volume

FETAL_DESIGN = TEMPLATES["fetal-mri"][1]


@pytest.fixture
def study_fixture(db):
    study_fixture = create_study_fixture(
        case_count=0, launch=False, design=FETAL_DESIGN | {"arms": [*FETAL_DESIGN["arms"], REFERENCE_ARM]}
    )
    add_case(study_fixture.study, "C001", reference=make_abdomen_volume())
    return study_fixture


def test_motion_is_simulated_corrected_reviewed_and_shown_in_one_window(study_fixture, client):
    client.force_login(study_fixture.coordinator)
    page = client.get(reverse("correction:study", args=[study_fixture.study.id])).text
    assert "SSIM 0.6 to 0.9" in page
    assert "double-skull" not in page
    client.post(reverse("correction:simulate", args=[study_fixture.study.id]), {"severity": "mixed", "seed": 0})
    job_queue.run_queued_jobs()
    arms.start_correction(
        study_fixture.study, study_fixture.coordinator, model_sha256=read_card(BUNDLED_MODEL_PATHS["mri"]).sha256
    )
    job_queue.run_queued_jobs()
    assert all(Series.objects.get(arm__key="corrected").provenance["change_by_slice"])
    review_page = client.get(reverse("correction:review", args=[study_fixture.study.id, "C001"])).text
    assert "Bright fluid" in review_page
    assert "Corrected for motion of" in review_page
    assert "gantry" not in review_page
    image_response = client.get(
        reverse("correction:review-difference", args=[study_fixture.study.id, "C001"]), {"window": "Standard"}
    )
    difference = np.asarray(Image.open(io.BytesIO(image_response.content)))
    assert difference.min() < 124 < np.median(difference) + 4 < difference.max()
    job_queue.run_job(launching.enqueue_launch(study_fixture.study, study_fixture.coordinator).id)
    assert len({get_series_windows(series) for series in Series.objects.exclude(display=None)}) == 1


def test_the_ct_model_is_rejected(study_fixture):
    with pytest.raises(InputError, match="is for CT, and this study is of MR"):
        arms.start_correction(
            study_fixture.study, study_fixture.coordinator, model_sha256=read_card(BUNDLED_MODEL_PATHS["ct"]).sha256
        )
