from contextlib import suppress
from uuid import uuid4

import pytest
from django.urls import reverse

from readerstudy.cases import case_operations
from readerstudy.common.errors import InputError
from readerstudy.core import scratch, storage
from readerstudy.jobs import job_queue
from readerstudy.models import Case, Job, Series
from readerstudy.reading import transport
from readerstudy.records.backups.archive import get_image_records
from tests.factories import create_study_fixture, get_session, make_head_volume, start_launch
from tests.operations.snapshot import take_snapshot


def list_volume_files(home):
    return set(home.glob("volumes/*"))


def test_a_removal_preserves_identical_content_that_a_job_has_just_stored(home, transactional_db):
    draft = create_study_fixture(launch=False, case_count=1)
    with storage.block_deletion():
        fields = case_operations.save_series_volume(make_head_volume(0))
        case_operations.remove_case(draft.study.cases.get(), draft.coordinator)
        case = Case.objects.create(study=draft.study, label="C002")
        Series.objects.create(
            case=case, arm=draft.study.arms.first(), series_type=draft.study.series_types.get(), **fields
        )
    job_queue.run_maintenance()
    assert list_volume_files(home) == {storage.get_volume_path(fields["image"])}


def test_a_cancelled_launch_removes_its_files(home, db, monkeypatch):
    draft = create_study_fixture(launch=False)
    initial_files, original_pack = list_volume_files(home), transport.pack_volumes
    monkeypatch.setattr(
        transport, "pack_volumes", lambda arms: job_queue.cancel_jobs(Job.objects.all()) or original_pack(arms)
    )
    job_queue.run_job(start_launch(draft.study, draft.coordinator).id)
    assert (Job.objects.get().state, list_volume_files(home)) == ("cancelled", initial_files)


def test_maintenance_preserves_unknown_files(home, db):
    create_study_fixture()
    unknown_path = storage.get_volumes_directory() / f"{'0' * 64}.npy"
    unknown_path.touch()
    job_queue.run_maintenance()
    assert list_volume_files(home) == {unknown_path, *get_image_records(Series.objects)}


def test_maintenance_deletes_only_orphaned_temporary_and_scratch_directories(home, db):
    orphaned_directories = [home / "volumes" / ".writing-1", home / "scratch" / str(uuid4())]
    for directory in orphaned_directories:
        directory.mkdir(parents=True)
    with scratch.create_locked_directory(uuid4()) as active_directory, storage.atomic_write(home / "models" / "new"):
        job_queue.run_maintenance()
        assert active_directory.exists()
    job_queue.run_maintenance()
    assert [path.exists() for path in (*orphaned_directories, home / "models" / "new")] == [False, False, True]


def test_any_changed_byte_of_a_volume_is_detected_or_has_no_effect(home):
    volume = make_head_volume(shape=(2, 4, 4))
    record = storage.save_volume(volume)
    path = storage.get_volume_path(record)
    original_content = path.read_bytes()
    for offset in range(len(original_content)):
        for content in (
            original_content[:offset],
            original_content[:offset] + bytes([original_content[offset] ^ 1]) + original_content[offset + 1 :],
        ):
            storage._verify_hash.cache_clear()
            path.write_bytes(content)
            with suppress(storage.DamagedImageError):
                assert (storage.load_volume(record).voxels == volume.voxels).all()


def test_an_image_of_a_newer_format_is_rejected(home):
    (frames,) = transport.pack_volumes([make_head_volume().voxels])
    for load_image, record in (
        (storage.load_volume, storage.save_volume(make_head_volume())),
        (transport.read_verified_chunks, frames),
    ):
        with pytest.raises(InputError, match="newer version"):
            load_image(record | {"format": 2})


def corrupt_file(path):
    content = bytearray(path.read_bytes())
    content[-1] ^= 1
    path.unlink()
    path.write_bytes(content)


def test_a_corrupt_image_produces_a_specific_error_on_pages_and_in_the_api(home, db, client):
    study_fixture = create_study_fixture()
    read = get_session(study_fixture.reader).reads.first()
    corrupt_file(storage.get_volume_path(read.shown_series[0].display))
    corrupt_file(storage.get_frames_path(read.shown_series[0].display["frames"]))
    initial_snapshot = take_snapshot()
    for user, route, arguments in [
        (study_fixture.coordinator, "case", [study_fixture.study.id, read.case.label]),
        (study_fixture.coordinator, "picture", [study_fixture.study.id, read.shown_series[0].id]),
        (study_fixture.reader, "api-pixels", [read.id]),
    ]:
        client.force_login(user)
        response = client.get(reverse(f"readerstudy:{route}", args=arguments))
        assert (response.status_code, b"missing or damaged" in response.content) == (503, True)
    final_snapshot = take_snapshot()
    assert final_snapshot["files"] == initial_snapshot["files"]
    changed_tables = {
        name for name in final_snapshot["rows"] if final_snapshot["rows"][name] != initial_snapshot["rows"][name]
    }
    # Only the tables that record logins and access attempts may change.
    assert changed_tables <= {f"readerstudy.{name}" for name in ("AuditEvent", "AuditHead", "User", "Read")}


def test_a_launch_with_a_corrupt_image_fails_and_changes_nothing(home, db):
    draft = create_study_fixture(launch=False)
    corrupt_file(storage.get_volume_path(Series.objects.filter(case__label="C003").first().image))
    initial_files = list_volume_files(home)
    job_queue.run_job(start_launch(draft.study, draft.coordinator).id)
    draft.study.refresh_from_db()
    assert "missing or damaged" in Job.objects.get().message
    assert (draft.study.state, list_volume_files(home)) == ("draft", initial_files)
