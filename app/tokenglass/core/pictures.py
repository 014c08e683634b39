"""Turns a picture file, as people save it, into what a model is shown."""

import base64
import io
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from typing import TYPE_CHECKING, cast

from tokenglass.core.errors import PromptError, first_line
from tokenglass.core.messages import Picture
from tokenglass.core.units import format_bytes

if TYPE_CHECKING:
    from PIL.Image import Image

MAX_FILE_BYTES = 48 * 2**20
MAX_PIXELS = 120_000_000
MAX_PAGES = 10_000
MAX_ASPECT = 100
LONGEST_SIDE = 2048  # few vision encoders take more
MOST_LOSSLESS_BYTES = 2**20  # screenshots and drawings stay exact, and photographs stay small
FORMATS = ("JPEG", "PNG", "WEBP", "GIF", "BMP", "TIFF", "AVIF", "HEIF")
SUFFIXES = frozenset(
    f".{each}"
    for each in "jpg jpeg jfif png webp gif bmp tif tiff avif heic heif".split()  # noqa: SIM905
)


def refuse_unseen(pictures: Sequence[Picture], why_blind: str) -> None:
    """Raise PromptError if there are pictures, and a reason why the model can't see them."""
    if pictures and why_blind:
        name = pictures[0].name
        raise PromptError(
            f"{name} can't be sent. {why_blind} Leave it out, or choose another model."
        )


def check_file_size(size: int, name: str) -> None:
    if size > MAX_FILE_BYTES:
        raise PromptError(
            f"{name} is too large: it has {format_bytes(size)}, and the limit for a picture is "
            f"{format_bytes(MAX_FILE_BYTES)}."
        )


def read_picture(data: bytes, name: str) -> Picture:
    """Raise PromptError if it is damaged or too large. Of an animation, the first frame is read."""
    return picture_of(next(frames_of(data, name)), name)


def count_pages(data: bytes, name: str) -> int:
    """Count a TIFF file's pages. Any other picture is one page."""
    with _opened(data, name) as opened:
        count = getattr(opened, "n_frames", 1) if opened.format == "TIFF" else 1
    if count > MAX_PAGES:
        raise PromptError(f"{name} has {count:,} pages, and the limit is {MAX_PAGES:,}.")
    return count


def frames_of(data: bytes, name: str) -> "Iterator[Image]":
    """Yield each page upright, and in the colours that a viewer shows."""
    from PIL import ImageOps

    count = count_pages(data, name)
    with _opened(data, name) as opened:
        for page in range(count):
            opened.seek(page)
            _check_size(*opened.size, name)
            opened.draft(None, (LONGEST_SIDE, LONGEST_SIDE))  # a JPEG decodes quicker when small
            yield _in_rgb(ImageOps.exif_transpose(opened))


@contextmanager
def _opened(data: bytes, name: str) -> "Iterator[Image]":
    from PIL import Image, UnidentifiedImageError

    check_file_size(len(data), name)
    _set_up_pillow()
    try:
        with Image.open(io.BytesIO(data), formats=FORMATS) as opened:
            yield opened
    except PromptError:
        raise
    except UnidentifiedImageError as error:
        raise PromptError(
            f"{name} is damaged, or not a picture. Save it as JPEG or PNG, and use that."
        ) from error
    except Exception as error:  # each decoder has errors of its own
        raise PromptError(f"{name} is a damaged picture ({first_line(error)}).") from error


def from_base64(text: str, name: str) -> Picture:
    """Read base 64, bare or as a data URL."""
    try:
        data = base64.b64decode(text.partition(",")[2] if text.startswith("data:") else text)
    except ValueError as error:
        raise PromptError(f"{name} is not valid base 64.") from error
    return read_picture(data, name)


def picture_of(image: "Image", name: str) -> Picture:
    """Shrink and compress an RGB image."""
    from PIL.Image import Resampling

    image.thumbnail((LONGEST_SIDE, LONGEST_SIDE), Resampling.LANCZOS)
    image.info.clear()
    image.save(file := io.BytesIO(), "PNG", compress_level=3)
    if file.tell() > MOST_LOSSLESS_BYTES:
        image.save(file := io.BytesIO(), "JPEG", quality=92)
    return Picture(name, file.getvalue(), *image.size)


def as_image(picture: Picture) -> "Image":
    """Decode a picture. A stored or imported one may be anything, so it is checked again."""
    from PIL import Image

    try:
        opened = Image.open(io.BytesIO(picture.data), formats=("PNG", "JPEG"))
        if max(opened.size) > LONGEST_SIDE:
            raise ValueError("it is too large")
        return opened.convert("RGB")
    except Exception as error:
        raise PromptError(f"{picture.name} is a damaged picture ({first_line(error)}).") from error


@cache
def _set_up_pillow() -> None:
    from pi_heif import register_heif_opener
    from PIL import Image

    Image.MAX_IMAGE_PIXELS = None  # `_check_size` refuses sooner, and in plain words
    register_heif_opener()
    warnings.filterwarnings("ignore", module="PIL")  # of flaws in metadata, which is dropped anyway


def _check_size(width: int, height: int, name: str) -> None:
    if width * height > MAX_PIXELS:
        raise PromptError(
            f"{name} is too large: it has {width:,} by {height:,} pixels, and the limit is "
            f"{MAX_PIXELS // 10**6} million. Make a smaller copy."
        )
    if max(width, height) > MAX_ASPECT * min(width, height):
        raise PromptError(f"{name} is over {MAX_ASPECT} times as long as it is wide. Crop it.")


def _in_rgb(image: "Image") -> "Image":
    """Return the colours as a viewer shows them, on white where the picture is transparent."""
    from PIL import Image, ImageCms

    if image.mode == "F":  # its values may have any range; `convert` would clip them to 0 to 255
        low, high = cast(tuple[float, float], image.getextrema())
        low, high = (0, 1) if 0 <= low <= high <= 1 else (low, max(high, low + 1e-9))
        image = image.point(lambda value: (value - low) * (255 / (high - low))).convert("L")
    if image.mode.startswith("I"):  # 16 bits of grey, which `convert` would clip
        image = image.convert("I").point(lambda value: value / 257).convert("L")
    if image.has_transparency_data:
        white = Image.new("RGBA", image.size, "white")
        return Image.alpha_composite(white, image.convert("RGBA")).convert("RGB")
    if image.mode == "CMYK" and (profile := image.info.get("icc_profile")):
        srgb = ImageCms.createProfile("sRGB")
        image = (
            ImageCms.profileToProfile(image, io.BytesIO(profile), srgb, outputMode="RGB") or image
        )
    return image.convert("RGB")
