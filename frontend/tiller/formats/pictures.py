"""A picture as a chat keeps it: small enough to go to the model again with every turn."""

import base64
import io
import zlib
from pathlib import PurePath

from PIL import Image

from tiller.guards.limits import KIB
from tiller.guards.pictures import FORMATS, is_heic, read_picture

_LONGEST_SIDE = 1536
_PNG_START = b"\x89PNG\r\n\x1a\n"
_SMALL = 384 * KIB
_SHOWN_EVERYWHERE = ("image/png", "image/jpeg", "image/webp", "image/gif")


def media_type(data: bytes) -> str | None:
    """An image's MIME type by its first bytes, or None if the data is no image."""
    if is_heic(data):
        return "image/heic"
    try:
        with Image.open(io.BytesIO(data), formats=FORMATS) as image:
            return image.get_format_mimetype()
    except Image.DecompressionBombError:
        return "application/octet-stream"
    except (OSError, ValueError, RuntimeError):
        return None


def shrink_for_storage(name: str, data: bytes) -> tuple[str, bytes]:
    """The file itself if it is small, or else a JPEG of it. Raises `PictureError`."""
    image = read_picture(data, _LONGEST_SIDE)
    if len(data) <= _SMALL and media_type(data) in _SHOWN_EVERYWHERE:
        return name, data
    file = io.BytesIO()
    image.save(file, "JPEG", quality=85)
    return f"{PurePath(name).stem}.jpg", file.getvalue()


def without_damaged_metadata(data: bytes) -> bytes:
    """A PNG less its optional chunks with a wrong checksum. Browsers skip those; Pillow refuses."""
    if not data.startswith(_PNG_START):
        return data
    kept, start = [_PNG_START], len(_PNG_START)
    while start < len(data):
        chunk = data[start : start + 12 + int.from_bytes(data[start : start + 4])]
        is_optional = chunk[4:5].islower()
        if not is_optional or zlib.crc32(chunk[4:-4]) == int.from_bytes(chunk[-4:]):
            kept.append(chunk)
        start += len(chunk)
    return b"".join(kept)


def data_url(data: bytes) -> str:
    return f"data:{media_type(data) or ''};base64,{base64.b64encode(data).decode()}"
