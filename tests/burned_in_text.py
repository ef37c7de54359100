import numpy as np
from PIL import Image, ImageDraw, ImageFont


def burn_in_text(volume, slice_index, text, position, *, size=12, value=1000, degrees=0):
    """Return a copy of `volume` with `text` in slice `slice_index`.

    `position` is the text's top left corner (x, y) in pixels; the text is rotated anticlockwise about it by `degrees`.
    """
    _, rows, columns = volume.voxels.shape
    text_image = Image.new("L", (2 * max(rows, columns),) * 2)
    ImageDraw.Draw(text_image).text(position, text, 255, ImageFont.load_default(size))
    text_image = text_image.rotate(degrees, Image.Resampling.BICUBIC, center=position).crop((0, 0, columns, rows))
    alpha, voxels = np.asarray(text_image) / 255, volume.voxels.copy()
    voxels[slice_index] = voxels[slice_index] * (1 - alpha) + alpha * value
    return volume.replace_voxels(voxels)
