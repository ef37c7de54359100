"""Tests of device provenance in a study's correction, and of the worker's handling of CUDA errors. No GPU is needed."""

import os

import pytest
import torch
from django.urls import reverse

from correction import arms
from correction import jobs as correction_jobs
from correction.engine.core.devices import use_full_precision
from correction.engine.ct.physics.model import PhysicsModel
from correction.engine.loading.corrector import Corrector
from readerstudy.jobs import job_queue
from readerstudy.models import Job, Series
from tests.factories import add_case, create_study_fixture, make_head_volume


@pytest.fixture
def study_fixture(db):
    return create_study_fixture(case_count=0, launch=False)


def correct_new_case(study_fixture, label):
    add_case(study_fixture.study, label, motion=make_head_volume(0, (4, 64, 64), (2.5, 3, 3)))
    arms.start_correction(study_fixture.study, study_fixture.coordinator, steps=1)
    job_queue.run_queued_jobs()


def test_an_arm_started_on_a_gpu_is_not_finished_on_a_cpu(study_fixture, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    correct_new_case(study_fixture, "C0")
    series = Series.objects.get(arm__key="corrected")
    Series.objects.filter(id=series.id).update(provenance=series.provenance | {"device": "cuda:0"})
    correct_new_case(study_fixture, "C1")
    assert "was begun on cuda" in Job.objects.get(state=Job.State.FAILED).message
    assert Series.objects.filter(arm__key="corrected").count() == 1


def test_an_arm_started_on_a_cpu_continues_on_it_when_a_gpu_becomes_available(study_fixture, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    correct_new_case(study_fixture, "C0")
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    correct_new_case(study_fixture, "C1")
    assert [series.provenance["device"] for series in Series.objects.filter(arm__key="corrected")] == ["cpu", "cpu"]


def test_a_batch_size_reduced_for_lack_of_memory_is_recorded_and_shown(study_fixture, client, monkeypatch):
    def correct_with_memory_limit(model, stack, sampling):
        if sampling.tile_size > 2:
            raise torch.OutOfMemoryError
        return iter([])

    monkeypatch.setattr(PhysicsModel, "get_tile_size", lambda model, device: 8)
    monkeypatch.setattr(PhysicsModel, "correct_slices", correct_with_memory_limit)
    correct_new_case(study_fixture, "C0")
    client.force_login(study_fixture.coordinator)
    page = client.get(reverse("correction:review", args=[study_fixture.study.id, "C0"])).text
    assert "in batches of 2 after the GPU ran out of memory" in page


@pytest.mark.parametrize("is_fatal", [True, False])
def test_the_worker_exits_only_if_the_cuda_error_is_persistent(study_fixture, monkeypatch, is_fatal):
    def raise_cuda_error(*args, **kwargs):
        raise RuntimeError("CUDA error: an illegal memory access was encountered")

    exit_codes = []
    monkeypatch.setattr(Corrector, "run_correction", raise_cuda_error)
    monkeypatch.setattr(correction_jobs, "has_cuda_failed", lambda: is_fatal)
    monkeypatch.setattr(os, "_exit", exit_codes.append)
    correct_new_case(study_fixture, "C0")
    assert exit_codes == ([1] if is_fatal else [])


def test_tf32_is_off_within_full_precision_and_restored_after():
    assert torch.backends.cudnn.allow_tf32
    with use_full_precision():
        assert not torch.backends.cuda.matmul.allow_tf32
        assert not torch.backends.cudnn.allow_tf32
    assert torch.backends.cudnn.allow_tf32
