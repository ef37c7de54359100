import io

import numpy as np
import pytest
from django.core.files.uploadedfile import SimpleUploadedFile
from django.urls import reverse
from PIL import Image, PngImagePlugin

from readerstudy.common.errors import InputError
from readerstudy.design import examples, protocol, studies
from readerstudy.design.examples import ScalePoint
from tests.factories import get_session


def encode_png(pixels):
    metadata, output = PngImagePlugin.PngInfo(), io.BytesIO()
    metadata.add_text("PatientName", "Doe^Jane")
    Image.fromarray(pixels).save(output, "PNG", pnginfo=metadata)
    return output.getvalue()


def test_an_example_reaches_readers_and_copies_without_its_metadata(study_fixture, client):
    study, coordinator = study_fixture.study, study_fixture.coordinator
    client.force_login(coordinator)
    file = SimpleUploadedFile("doe.png", encode_png(np.full((500, 1536), 0x8000, dtype=np.uint16)))
    page = client.post(reverse("readerstudy:examples", args=[study.id]), {"sharpness-file_2": file}, follow=True)
    assert "Example for 2: low" in page.text

    client.force_login(study_fixture.reader)
    read = get_session(study_fixture.reader).reads.first()
    choices = client.get(reverse("readerstudy:api-read", args=[read.id])).json()["items"][1]["choices"]
    assert [choice["value"] for choice in choices if "example_url" in choice] == [2]
    content = client.get(choices[1]["example_url"]).content
    assert b"Doe" not in content
    assert np.array_equal(np.asarray(Image.open(io.BytesIO(content))), np.full((250, 768), 128))

    protocol.apply_protocol(study, protocol.export_protocol(study), coordinator)
    with pytest.raises(InputError, match="locked, since a reader has begun"):
        protocol.apply_protocol(study, {"examples": {}}, coordinator)
    copy = studies.copy_study(study, coordinator)
    assert examples.load_examples(copy) == {ScalePoint("sharpness", 2): content}
    client.force_login(coordinator)
    client.post(reverse("readerstudy:examples", args=[study.id]), {"sharpness-remove_2": "on"})
    assert examples.load_examples(study) == {}
    protocol.apply_protocol(copy, {"items": [{"key": "sharpness", "label": "Sharpness", "kind": "text"}]}, coordinator)
    assert examples.load_examples(copy) == {}


def test_invalid_examples_are_rejected_with_their_cause(study_fixture):
    for section, message in [
        ([], "examples: expected"),
        ({"sharpness": {"1": "?"}}, "examples: expected"),
        ({"sharpness": {"6": "AAAA"}}, "no item sharpness with the scale point 6"),
        ({"sharpness": {"1": "AAAA"}}, "The example for 1 of “Sharpness” is not a PNG or JPEG"),
    ]:
        with pytest.raises(InputError, match=message):
            protocol.apply_protocol(study_fixture.study, {"examples": section}, study_fixture.coordinator)


def test_the_api_takes_a_protocol_as_large_as_a_file(study_fixture, client):
    client.force_login(study_fixture.coordinator)
    url = reverse("readerstudy:api-protocol", args=[study_fixture.study.id])
    assert client.patch(url, "{}".ljust(3 * 10**6), "application/json").status_code == 200
    assert "at most 16 MB" in client.patch(url, "{}".ljust(17 * 10**6), "application/json").json()["detail"]
