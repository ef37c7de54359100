"""Example images for the points of items' scales, and the `examples` section of a protocol."""

import base64
import hashlib
import io
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from django.db import transaction
from PIL import Image, ImageOps

from readerstudy.common.errors import InputError
from readerstudy.core import audit
from readerstudy.design.item_kinds import get_item_kind
from readerstudy.design.protocol_items import has_locked_items
from readerstudy.models import ItemExample, Study, User

MAX_SIDE_PIXELS = 768
MAX_SOURCE_PIXELS = 40_000_000
MAX_TOTAL_MEGABYTES = 10


class ScalePoint(NamedTuple):
    item_key: str
    value: int


def convert_to_png(content: bytes, description: str) -> bytes:
    """Return a PNG or JPEG file as an 8-bit PNG within `MAX_SIDE_PIXELS`. Its metadata could name a patient."""
    try:
        source = Image.open(io.BytesIO(content), formats=["PNG", "JPEG"])
        if source.width * source.height > MAX_SOURCE_PIXELS:
            raise Image.DecompressionBombError
        image = ImageOps.exif_transpose(source)
    except Image.DecompressionBombError as error:
        raise InputError(f"{description} has more than {MAX_SOURCE_PIXELS // 10**6} million pixels.") from error
    except (OSError, ValueError, SyntaxError) as error:
        raise InputError(f"{description} is not a PNG or JPEG image that can be read.") from error
    # Pillow's conversion would clip 16-bit values at 255.
    pixels = np.asarray(image) >> 8 if image.mode.startswith("I") else np.asarray(image.convert("RGB"))
    if pixels.ndim == 3 and (pixels == pixels[..., :1]).all():
        pixels = pixels[..., 0]
    image = Image.fromarray(pixels.astype(np.uint8))
    image.thumbnail((MAX_SIDE_PIXELS, MAX_SIDE_PIXELS), Image.Resampling.LANCZOS)
    output = io.BytesIO()
    image.save(output, "PNG")
    return output.getvalue()


def load_examples(study: Study) -> dict[ScalePoint, bytes]:
    examples = ItemExample.objects.filter(item__study=study).order_by("item__position", "value")
    return {
        ScalePoint(key, value): bytes(png) for key, value, png in examples.values_list("item__key", "value", "image")
    }


@transaction.atomic
def change_examples(
    study: Study, user: User, files: Mapping[ScalePoint, bytes | None], *, allow_locked_removal: bool = False
) -> None:
    """Set the example of each scale point in `files` to an image file's content, or remove it if that is None.

    allow_locked_removal: allow removals after reading has begun, since an image may show a patient who has withdrawn.
    """
    study = study.lock_for_update()
    items, stored_images = {item.key: item for item in study.items.all()}, load_examples(study)
    changes: dict[ScalePoint, bytes | None] = {}
    for point, content in files.items():
        if point.item_key not in items or point.value not in get_item_kind(items[point.item_key]).choices:
            raise InputError(f"The study has no item {point.item_key} with the scale point {point.value}.")
        if content != stored_images.get(point):
            description = f"The example for {point.value} of “{items[point.item_key].label}”"
            changes[point] = None if content is None else convert_to_png(content, description)
    if not changes:
        return
    if has_locked_items(study) and (any(changes.values()) or not allow_locked_removal):
        raise InputError("The example images are locked, since a reader has begun.")
    if sum(len(png or b"") for png in (stored_images | changes).values()) > MAX_TOTAL_MEGABYTES * 10**6:
        raise InputError(f"A study's example images take up to {MAX_TOTAL_MEGABYTES} MB in all. Crop them.")
    for point, png in changes.items():
        items[point.item_key].examples.filter(value=point.value).delete()
        if png:
            items[point.item_key].examples.create(value=point.value, image=png)
    hashes = {f"{key} {value}": png and hashlib.sha256(png).hexdigest() for (key, value), png in changes.items()}
    audit.record(audit.Action.EXAMPLES_CHANGED, study=study, user=user, sha256=hashes)


def export_examples(study: Study) -> dict[str, dict[str, str]]:
    """Return each image in base64, by item key and then by scale point."""
    section: dict[str, dict[str, str]] = {}
    for point, png in load_examples(study).items():
        section.setdefault(point.item_key, {})[str(point.value)] = base64.b64encode(png).decode()
    return section


def import_examples(study: Study, section: Any, user: User) -> None:
    """Replace all examples with those of `section`, which has the format of `export_examples`."""
    try:
        files = {
            ScalePoint(key, int(value)): base64.b64decode(text, validate=True)
            for key, texts_by_value in section.items()
            for value, text in texts_by_value.items()
        }
    except (AttributeError, TypeError, ValueError) as error:
        raise InputError('examples: expected {"ITEM KEY": {"SCALE POINT": "PNG or JPEG in base64"}}.') from error
    change_examples(study, user, dict.fromkeys(load_examples(study)) | files)
