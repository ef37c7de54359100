"""Tests of uploaded networks, programs and finished images as the sources of a study's arms."""

import json
import re
from dataclasses import replace
from html import unescape

import numpy as np
import pytest
from django.core.files.base import ContentFile
from django.core.management import call_command
from django.urls import reverse
from onnx import helper

from correction import arms, registry
from correction.runners.base import RunOptions
from correction.runners.loading import load_runner
from correction.runners.onnx_process import check_self_contained
from correction.sources import CORRECTION
from imaging.files import write_volume
from imaging.volume import Volume
from readerstudy.cases.importing.local import import_from_path
from readerstudy.common.errors import InputError
from readerstudy.core import storage
from readerstudy.design import protocol, studies
from readerstudy.design.protocol_templates import CORRECTED_ARM, MOTION_ARM, QUALITY_ITEMS
from readerstudy.design.series_slots import list_series_slots
from readerstudy.follow_up.copying import create_follow_up
from readerstudy.jobs import job_queue
from readerstudy.launch.launching import get_launch_errors
from readerstudy.launch.screenings import list_arm_screenings
from readerstudy.models import ArmSource, Job, Screening, Series
from tests.correction.networks import save_addition, save_convolution, save_network
from tests.factories import add_case, create_study_fixture, make_head_volume, start_launch

SECOND_ARM = {"key": "second", "name": "Second pass", "role": "corrected"}
COPY_COMMAND = "cp {input} {output}"


@pytest.fixture
def draft(db, client, settings, tmp_path):
    settings.HOME = tmp_path / "home"
    arm_rows = [MOTION_ARM, CORRECTED_ARM, SECOND_ARM]
    draft = create_study_fixture(case_count=0, reader_count=1, launch=False, arms=arm_rows, items=QUALITY_ITEMS)
    for index in range(2):
        add_case(draft.study, f"C{index}", motion=make_head_volume(index))
    client.force_login(draft.coordinator)
    return draft


def build_url(draft, route, *args):
    return reverse(f"correction:{route}", args=[draft.study.id, *args])


def add_program(name, command=COPY_COMMAND):
    call_command("add_model", name, run=command)
    return registry.find_card(name).sha256


def load_voxels(arm, label="C0"):
    return storage.load_volume(Series.objects.get(case__label=label, arm__key=arm).image).voxels


def declare_arm(draft, arm="corrected", **options):
    options = {"model_name": "Vendor DL", "model_version": "2.1", **options}
    return arms.declare_imported_arm(draft.study, draft.coordinator, arm=arm, **options)


def import_volumes(draft, directory, volumes_by_path):
    for path, volume in volumes_by_path.items():
        write_volume(volume, directory / "import" / f"{path}.nii")
    return import_from_path(draft.study, directory / "import")


def add_offset(volume, offset):
    return volume.replace_voxels(volume.voxels + offset)


def test_an_uploaded_network_makes_an_arm_with_its_settings_and_review_page(draft, client, tmp_path):
    data = {
        "file": save_addition(tmp_path / "Plus.onnx", 0.01).open("rb"),
        "settings_file": ContentFile(json.dumps({"input_range": [0, 100], "tile": [8, 8]}), "Plus.json"),
        "input_range": "-1000,2000",
        "version": "v3",
    }
    assert "input_range</code> [-1000, 2000]" in client.post(reverse("correction:models"), data, follow=True).text
    sha256 = registry.find_card("Plus").sha256
    client.post(build_url(draft, "correct"), {"arm": "corrected", "model_sha256": sha256, "seed": 0})
    job_queue.run_job(Job.objects.first().id)
    assert np.array_equal(load_voxels("corrected"), load_voxels("motion") + 30)
    page = client.get(build_url(draft, "review", "C0") + "?arm=corrected").text
    assert all(text in page for text in ("Plus v3", sha256[:12], "tile [8, 8]", "onnxruntime"))
    listed_models = client.get(reverse("correction:api-models")).json()["results"]
    assert [model["kind"] for model in listed_models] == ["native", "native", "onnx"]


def test_an_upload_that_refers_to_another_file_is_rejected_and_not_stored(draft, client, tmp_path):
    path = save_convolution(tmp_path / "net.onnx", np.ones((3, 3)), save_as_external_data=True, size_threshold=0)
    response = client.post(reverse("correction:api-models"), {"file": path.open("rb")})
    assert (response.status_code, "refers to other files" in response.text) == (400, True)
    assert not list((tmp_path / "home" / "models").glob("*"))


def test_a_reference_to_a_file_is_found_in_a_subgraph(tmp_path):
    tensor = helper.make_tensor("weights", 1, [1], [0.0])
    tensor.external_data.add(key="location", value="weights.bin")
    branch = helper.make_graph([helper.make_node("Constant", [], ["y"], value=tensor)], "branch", [], [])
    path = save_network(tmp_path / "net.onnx", [helper.make_node("If", ["x"], ["y"], then_branch=branch)])
    with pytest.raises(InputError, match="refers to other files"):
        check_self_contained(path)
    path.write_bytes(b"PK\3\4 a zipped checkpoint")
    with pytest.raises(InputError, match="not an ONNX network"):
        check_self_contained(path)


@pytest.mark.extended
def test_an_uploaded_network_is_stopped_at_the_memory_limit(draft, settings, tmp_path):
    nodes = [
        helper.make_node("Tile", ["x", "repeats"], ["tiled"]),
        helper.make_node("ReduceMean", ["tiled"], ["y"], axes=[1]),
    ]
    path = save_network(tmp_path / "net.onnx", nodes, {"repeats": [1, 2**19, 1, 1]})
    record = registry.add_model(ContentFile(path.read_bytes(), path.name), None)
    settings.ONNX_MEMORY_GIB = 1
    with pytest.raises(InputError, match="memory limit of 1 GiB"):
        load_runner(registry.get_model_path(record.sha256), RunOptions()).run_model(make_head_volume())


def test_a_failing_program_shows_its_error_output_and_stores_nothing(draft, client):
    sha256 = add_program("Broken", "sh -c 'echo \"<no weights>\" >&2; exit 2' {input} {output}")
    arms.start_correction(draft.study, None, arm="corrected", model_sha256=sha256)
    job_queue.run_queued_jobs()
    assert "exit status 2. Its output ends:\n&lt;no weights&gt;" in client.get(build_url(draft, "study")).text
    assert Series.objects.count() == 2


def test_an_arm_is_not_continued_with_an_edited_script(draft, tmp_path):
    (script := tmp_path / "copy.sh").write_text('cp "$1" "$2"')
    sha256 = add_program("Script", f"sh {script} {{input}} {{output}}")
    job_queue.run_job(arms.start_correction(draft.study, None, arm="corrected", model_sha256=sha256)[0].id)
    script.write_text('cp -p "$1" "$2"')
    job_queue.run_queued_jobs()
    assert "copy.sh has changed" in Job.objects.get(state=Job.State.FAILED).message
    assert Series.objects.filter(arm__key="corrected").count() == 1


def test_no_request_adds_or_reveals_a_command(draft, client):
    sha256 = add_program("Copy")
    record = registry.get_model_path(sha256).read_bytes()
    arms.start_correction(draft.study, None, arm="corrected", model_sha256=sha256)
    pages = [reverse("correction:model", args=[sha256]), reverse("correction:api-models"), build_url(draft, "study")]
    texts = [client.get(url).text for url in pages] + [json.dumps(protocol.export_protocol(draft.study))]
    assert all(sha256 in text and "{input}" not in text for text in texts)
    response = client.post(reverse("correction:api-models"), {"file": ContentFile(record, "model.json")})
    assert (response.status_code, "not a model file" in response.text) == (400, True)


def test_a_chain_runs_in_order_from_one_start_also_in_a_copy(draft, client):
    sha256 = add_program("Copy")
    assert arms.start_correction(draft.study, None, arm="second", input_arm="corrected", model_sha256=sha256) == []
    assert "Waiting</span> for “Corrected”" in client.get(build_url(draft, "study")).text
    call_command("correct_study", str(draft.study.id), arm="corrected", model="Copy")
    assert [series.made_from.arm.key for series in Series.objects.filter(arm__key="second")] == ["corrected"] * 2

    copy = studies.copy_study(draft.study, draft.coordinator)
    assert protocol.export_protocol(copy)["arm_sources"] == protocol.export_protocol(draft.study)["arm_sources"]
    case = add_case(copy, "C9", motion=make_head_volume(9))
    call_command("correct_study", str(copy.id), arm="second")
    assert case.series.get(arm__key="second").made_from.made_from.arm.key == "motion"


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"settings": {"model_sha256": "0" * 64, "run": COPY_COMMAND}}, "settings of the method model are"),
        ({"settings": {"model_sha256": "../x"}}, "model_sha256: "),
        ({"method": "program"}, "method must be one of"),
        ({"input_arm": "corrected"}, "cannot start from 'corrected'"),
        ({"arm": "motion"}, "no corrected arm 'motion'"),
        ({"arm": 3}, "expected a list of objects"),
    ],
)
def test_an_invalid_source_in_a_protocol_is_rejected(draft, change, message):
    entry = {"arm": "corrected", "input_arm": "motion", "method": "model", "settings": {"model_sha256": "0" * 64}}
    with pytest.raises(InputError, match=f"^arm_sources: .*{message}"):
        protocol.apply_protocol(draft.study, {"arm_sources": [entry | change]}, draft.coordinator)
    assert not ArmSource.objects.exists()


@pytest.mark.extended
def test_every_series_type_of_a_radiograph_study_is_derived_reviewed_and_measured(db, client):
    arm_rows = [MOTION_ARM, CORRECTED_ARM, {"key": "low", "name": "Low dose", "role": "other"}]
    series_types = [{"name": "R CC"}, {"name": "L CC"}, {"name": "Prior", "common": True}]
    design = {"modality": "DX", "arms": arm_rows, "series_types": series_types, "items": QUALITY_ITEMS}
    draft = create_study_fixture(case_count=0, reader_count=1, launch=False, **design)
    slots = [slot for slot in list_series_slots(draft.study) if slot.arm.key != "corrected"]
    window = {"WindowCenter": 1000, "WindowWidth": 400}
    pixels = np.random.default_rng(0).integers(900, 1100, (len(slots), 1, 40, 30), np.int16)
    add_case(
        draft.study,
        "C0",
        **{slot.key: Volume(pixels[i], np.eye(4), "DX", fields=window) for i, slot in enumerate(slots)},
    )
    client.force_login(draft.coordinator)
    assert "Start from" in client.get(build_url(draft, "study")).text
    client.post(build_url(draft, "correct"), {"input_arm": "low", "model_sha256": add_program("Copy")})
    job_queue.run_queued_jobs()
    review_urls = re.findall(r'href="([^"]+)">Review', client.get(build_url(draft, "study")).text)
    headings = [
        re.search(r"C0, (\w CC): Corrected, from Low", client.get(unescape(url)).text)[1] for url in review_urls
    ]
    assert headings == ["R CC", "L CC"]
    job_queue.run_job(start_launch(draft.study, draft.coordinator).id)
    for series in Series.objects.filter(arm__key="corrected", series_type__common=False):
        assert series.measures["noise"] == series.made_from.measures["noise"] == pytest.approx(58, rel=0.1)


def test_a_follow_up_keeps_the_sources_of_the_arms_that_it_takes(draft):
    sha256 = add_program("Copy")
    for arm in ("corrected", "second"):
        arms.start_correction(draft.study, None, arm=arm, model_sha256=sha256)
    job_queue.run_queued_jobs()
    study = create_follow_up(draft.study, draft.coordinator, name="Next", arms=["motion", "second"])
    assert [source["arm"] for source in protocol.export_protocol(study)["arm_sources"]] == ["second"]


def test_finished_images_are_linked_at_import_and_continue_a_chain(draft, client, tmp_path):
    data = {"arm": "corrected", "model_name": "Vendor DL", "model_version": "2.1"}
    assert client.post(build_url(draft, "api-declaration"), data, "application/json").status_code == 202
    arms.start_correction(draft.study, None, arm="second", input_arm="corrected", model_sha256=add_program("Copy"))
    output = add_offset(make_head_volume(0), 2.2)
    flip = np.array([[1, 0, 0, 0], [0, -1, 0, 31], [0, 0, 1, 0], [0, 0, 0, 1]])
    flipped_output = replace(output, voxels=output.voxels[:, ::-1], affine=output.affine @ flip)
    volumes = {"C0/corrected": flipped_output, "C1/corrected": make_head_volume(1)}
    import_volumes(draft, tmp_path, volumes | dict.fromkeys(["new/motion", "new/corrected"], make_head_volume(5)))
    job_queue.run_queued_jobs()
    assert np.array_equal(load_voxels("second"), load_voxels("motion") + 2)
    assert get_launch_errors(draft.study) == []
    declare_arm(draft, model_version="2.2")
    assert "Vendor DL 2.2" in client.get(build_url(draft, "review", "C0") + "?arm=corrected").text


@pytest.mark.parametrize(
    ("path", "change", "message"),
    [
        ("C0", lambda volume: volume.replace_voxels(volume.voxels[1:]), "C0, Corrected: The output is on another grid"),
        ("C0", lambda volume: add_offset(volume, -500), "another unit"),
        ("C0", lambda volume: add_offset(volume, np.where(np.arange(32) < 9, np.nan, 0)), "NaN"),
        ("other", lambda volume: add_offset(volume, 1), "has no scan in “Motion"),
    ],
)
def test_an_invalid_finished_image_is_rejected_and_nothing_is_stored(draft, tmp_path, path, change, message):
    declare_arm(draft)
    volumes = {f"{path}/corrected": change(make_head_volume(0)), "C1/corrected": add_offset(make_head_volume(1), 1)}
    with pytest.raises(InputError, match=message):
        import_volumes(draft, tmp_path, volumes)
    assert (Series.objects.count(), len(list((tmp_path / "home" / "volumes").iterdir()))) == (2, 2)


def test_images_imported_before_the_declaration_are_checked_before_launch(draft, client):
    for label, offset in (("C2", 1), ("C3", 1024)):
        volume = make_head_volume(offset)
        add_case(draft.study, label, motion=volume, corrected=add_offset(volume, offset))
    client.post(build_url(draft, "declare"), {"arm": "corrected", "model_name": "Ours", "model_version": "1"})
    job_queue.run_queued_jobs()
    page = client.get(build_url(draft, "study")).text
    assert (page.count(">Review<"), "The output is in another unit" in page) == (1, True)
    assert any("C3 has not passed the check" in error for error in get_launch_errors(draft.study))
    with pytest.raises(InputError, match="Discard it first"):
        arms.start_correction(draft.study, None, arm="corrected")
    arms.discard_derived_series(draft.study, draft.coordinator, CORRECTION, "corrected")
    assert set(Series.objects.values_list("arm__key", flat=True)) == {"motion"}


def test_a_models_verdict_does_not_cover_imported_images_or_other_steps(draft):
    study, sha256 = draft.study, "0" * 64
    entry = {"arm": "corrected", "input_arm": "motion", "method": "model", "settings": {"model_sha256": sha256}}
    protocol.apply_protocol(study, {"arm_sources": [entry]}, draft.coordinator)

    def add_screening(steps):
        fields = {"model_sha256": sha256, "modality": "CT", "seed": 0, "scan_count": 3, "verdict": "helps"}
        job = study.jobs.create(kind="screen", state="done")
        Screening.objects.create(user=draft.coordinator, job=job, steps=steps, **fields)

    add_screening(steps=50)
    assert list_arm_screenings(study)[0].verdict is None
    add_screening(steps=None)
    assert list_arm_screenings(study)[0].verdict == "helps"
    add_case(study, "C2", motion=make_head_volume(2), corrected=make_head_volume(3))
    assert list_arm_screenings(study)[0].verdict is None


def test_a_declared_arm_leaves_no_replaced_file_and_its_discard_keeps_common_series(
    db, settings, tmp_path, django_capture_on_commit_callbacks
):
    settings.HOME = tmp_path / "home"
    series_types = [{"name": "Scan"}, {"name": "Prior", "common": True}]
    design = {"arms": [CORRECTED_ARM, MOTION_ARM], "series_types": series_types, "items": QUALITY_ITEMS}
    draft = create_study_fixture(case_count=0, reader_count=1, launch=False, **design)
    volumes = {"corrected": add_offset(make_head_volume(0), np.float32(0.3)), "/prior": make_head_volume(1)}
    add_case(draft.study, "C0", motion=make_head_volume(0), **volumes)
    imported_series = Series.objects.get(arm__key="corrected", series_type__common=False)
    storage.delete_unreferenced_volumes(lambda: set(Series.objects.values_list("image__sha256", flat=True)))
    declare_arm(draft)
    with django_capture_on_commit_callbacks(execute=True):
        job_queue.run_queued_jobs()
    assert not storage.get_volume_path(imported_series.image).exists()
    arms.discard_derived_series(draft.study, draft.coordinator, CORRECTION)
    assert list(Series.objects.filter(arm__key="corrected").values_list("series_type__name", flat=True)) == ["Prior"]
