"""A pydicom plugin that decodes the JPEG family with imagecodecs. The public names are pydicom's plugin interface.

GDCM, the usual plugin, aborts the whole process on some damaged files, and is three times slower on JPEG lossless.
"""

import imagecodecs
from pydicom import uid
from pydicom.pixels.decoders.base import DecodeRunner

PLUGIN = "imagecodecs"
CODECS = {
    **dict.fromkeys(uid.JPEGTransferSyntaxes, "jpeg8_decode"),
    **dict.fromkeys(uid.JPEGLSTransferSyntaxes, "jpegls_decode"),
    **dict.fromkeys(set(uid.JPEG2000TransferSyntaxes) - {uid.JPEG2000MC, uid.JPEG2000MCLossless}, "jpeg2k_decode"),
}
END_OF_IMAGE = b"\xff\xd9"


def is_available(syntax: str) -> bool:
    return syntax in CODECS


def decode_frame(source: bytes, runner: DecodeRunner) -> bytes:
    # libjpeg would silently fill the remainder of a truncated frame with grey.
    if END_OF_IMAGE not in source.rstrip(b"\0")[-16:]:
        raise ValueError("the frame has no JPEG end-of-image marker")
    pixels = getattr(imagecodecs, CODECS[runner.transfer_syntax])(source)
    if pixels.shape != (runner.rows, runner.columns):
        raise ValueError(f"the frame has shape {pixels.shape}, but the header declares {(runner.rows, runner.columns)}")
    pixels = pixels.astype(f"<{pixels.dtype.kind}{runner.bits_allocated // 8}", copy=False)
    sign_bit = 2 ** (runner.bits_stored - 1)
    if runner.pixel_representation and pixels.dtype.kind == "u" and pixels.max() < 2 * sign_bit:
        # pydicom extends the sign from the stream's precision, which may be wider than the bits stored.
        pixels = (pixels ^ sign_bit) - sign_bit
    return pixels.tobytes()
