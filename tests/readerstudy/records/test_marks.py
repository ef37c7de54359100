import csv
import io
from dataclasses import replace
from uuid import uuid4

import numpy as np
import pytest
from django.utils import timezone

from readerstudy.core import storage
from readerstudy.jobs import job_queue
from readerstudy.models import Annotation, Read, ReadingSession, Series
from readerstudy.reading.answers import save_answer
from readerstudy.records import exports
from tests.factories import add_case, create_study_fixture, make_head_volume, start_launch

LESION_VOXEL = (3, 12, 20)
# Stored in RAS order, with a gantry tilt and uneven gaps.
AFFINE = np.array([[-4, 0, 0, 60], [0, -4, 1.5, 70], [0, 0, 5, -30], [0, 0, 0, 1.0]])
SLICE_COORDINATES = np.array([0, 1, 2, 4, 6, 8.0])


@pytest.mark.parametrize("has_stored_transform", [True, False], ids=["current", "launched by 0.1.0"])
def test_marks_have_the_coordinates_of_the_source_scan(db, has_stored_transform):
    study_fixture = create_study_fixture(case_count=0, reader_count=1, launch=False)
    study = study_fixture.study
    volume = replace(make_head_volume(), affine=AFFINE, slice_indices=SLICE_COORDINATES)
    volume.voxels[LESION_VOXEL] = 30_000
    add_case(study, "C001", motion=volume, corrected=make_head_volume(1), reference=make_head_volume(2))
    job_queue.run_job(start_launch(study, study_fixture.coordinator).id)
    read = Read.objects.get(viewports__series__arm__key="motion")
    ReadingSession.objects.update(opens_at=timezone.now())
    display_voxels = storage.load_volume(read.shown_series[0].display).voxels
    voxel = [int(index) for index in np.unravel_index(display_voxels.argmax(), display_voxels.shape)]
    mark = {"item": "sdh", **dict(zip(("slice", "row", "column"), voxel, strict=True))}
    if not has_stored_transform:
        for series in Series.objects.all():
            del series.display["to_patient"]
            series.save()
    save_answer(Read.objects.get(id=read.id), item="marks", value=[mark], base_version=0, request_id=uuid4())
    assert (Annotation.objects.get().patient_points is not None) == has_stored_transform

    content = exports.export_csv(study, "marks", study_fixture.coordinator)
    (row,) = csv.DictReader(io.StringIO(content.decode("utf-8-sig")))

    def get_values(*columns):
        return [float(row[column]) for column in columns]

    assert get_values("source_slice", "source_row", "source_column") == pytest.approx(LESION_VOXEL, abs=0.5)
    assert get_values("patient_x_mm", "patient_y_mm", "patient_z_mm") == pytest.approx([-20, 28, -10], abs=2)
    assert get_values("x_mm", "y_mm", "z_mm") == [4 * voxel[2], 4 * voxel[1], 10 * voxel[0]]
    assert Annotation.objects.get().patient_points[0] == pytest.approx([-20, 28, -10], abs=2)
    assert all("to_patient" in series.display for series in Series.objects.all())
