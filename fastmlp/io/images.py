"""Images and labels for an image model, from IDX, .npy and picture files."""

import math
import os
import re
import warnings
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps

from .idx import MAX_BYTES, read_idx

MAX_PIXELS = 64_000_000
FORMATS = {".png": "PNG", ".jpg": "JPEG", ".jpeg": "JPEG", ".bmp": "BMP", ".webp": "WEBP"}


def read_images(
    path: str | os.PathLike[str], shape: tuple[int, int], max_pixel: float = 255, ink_box: int | None = None
) -> NDArray[Any]:
    """Read an IDX or .npy file, a picture or a folder of them as (n, height * width) pixels to `max_pixel`.

    Arrays must have the right size. A picture is made grey, light on dark like the training sets, and fitted
    into `shape`. With `ink_box`, the ink in a picture of another size is scaled to that many pixels and
    centred by its mass, as MNIST's digits were. The limits are 1 GiB an array and 64 megapixels a picture.
    """
    height, width = shape
    if files := picture_files(path):
        fitted = [_fitted(_read_picture(file), height, width, ink_box).ravel() for file in files]
        return np.stack(fitted) * np.float32(max_pixel / 255)
    array = read_array(path)
    one_image = {(height * width,), (height, width), (height, width, 1), (1, height, width)}
    if not array.size or (array.shape not in one_image and array.shape[1:] not in one_image):
        raise ValueError(
            f"{path} has shape {array.shape}, but the model takes grey images of {height} x {width}"
        )
    return as_pixels(array.reshape(-1, height * width), path, max_pixel)


def as_pixels(pixels: NDArray[Any], path: str | os.PathLike[str], max_pixel: float) -> NDArray[Any]:
    """A file's values, if they run from 0 to `max_pixel`. Floats within 0 to 1 are scaled up."""
    low, high = pixels.min(), pixels.max()
    if not 0 <= low <= high <= max_pixel:
        raise ValueError(
            f"{path} holds values from {low} to {high}, but the model takes pixels from 0 to {max_pixel}"
        )
    return pixels * np.float32(max_pixel) if pixels.dtype.kind in "fb" and high <= 1 else pixels


def read_labels(path: str | os.PathLike[str]) -> NDArray[np.int64]:
    """Read one whole-number label an image from an IDX or .npy file."""
    array = read_array(path)
    if array.ndim == 0 or array.shape[1:] not in ((), (1,)):
        raise ValueError(f"{path} has shape {array.shape}, but labels are one number an image")
    with np.errstate(invalid="ignore"):
        labels = array.astype(np.int64)
    if (wrong := array[(labels != array) | (labels < 0)]).size:
        raise ValueError(f"{path} holds the label {wrong[0]}, but labels are whole numbers from 0")
    return labels.ravel()


def picture_files(path: str | os.PathLike[str]) -> list[Path]:
    """The pictures that `read_images` reads, in its order (2.png before 10.png); none for an array file."""
    path = Path(path)
    if not path.is_dir():
        return [path] if path.suffix.lower() in FORMATS or _starts_with(path, b"\x89PNG") else []
    files = [
        file for file in path.iterdir() if file.suffix.lower() in FORMATS and not file.name.startswith(".")
    ]
    if not files:
        raise ValueError(f"the folder {path} holds no {', '.join(FORMATS)} file")
    return sorted(files, key=lambda file: (re.sub(r"\d+", lambda n: n[0].zfill(20), file.name.lower()), file))


def _starts_with(path: str | os.PathLike[str], magic: bytes) -> bool:
    with open(path, "rb") as file:
        return file.read(len(magic)) == magic


def read_array(path: str | os.PathLike[str]) -> NDArray[Any]:
    """The numbers in an IDX or .npy file."""
    if not _starts_with(path, b"\x93NUMPY"):
        try:
            return read_idx(path)
        except ValueError as error:
            raise ValueError(
                f"{error} (images may be IDX, .npy, PNG, JPEG, BMP or WebP files, and labels IDX or .npy)"
            ) from error
    try:
        mapped = np.load(path, mmap_mode="r", allow_pickle=False)  # a false header then allocates nothing
    except Exception as error:  # NumPy's header parser raises many kinds
        raise ValueError(f"{path} is truncated, damaged or not an array of numbers ({error})") from error
    if mapped.dtype.kind not in "biuf":
        raise ValueError(f"{path} holds {mapped.dtype}, not numbers")
    if mapped.nbytes > MAX_BYTES:
        raise ValueError(f"{path} is larger than 1 GiB, which is the limit")
    return np.array(mapped, dtype=mapped.dtype.newbyteorder("="), order="C")


def _read_picture(path: Path) -> NDArray[np.float32]:
    try:
        with (
            warnings.catch_warnings(action="ignore", category=Image.DecompressionBombWarning),
            Image.open(path, formats=list(FORMATS.values())) as image,
        ):
            if math.prod(image.size) > MAX_PIXELS:
                raise ValueError(f"{image.width} x {image.height} pixels pass the limit of {MAX_PIXELS:,}")
            grey = _grey(ImageOps.exif_transpose(image) or image)
    except (OSError, SyntaxError, ValueError, Image.DecompressionBombError) as error:
        raise ValueError(f"{path} cannot be read as a picture: {error}") from error

    # A garment may fill the edges of a dark image, but paper shows in the corners.
    edge = np.concatenate([grey[0], grey[-1], grey[:, 0], grey[:, -1]])
    paper = np.median(edge)
    corners = grey[[0, 0, -1, -1], [0, -1, 0, -1]]
    if np.median(corners) > (float(grey.min()) + float(grey.max())) / 2 and paper > 64:
        paper = max(paper, np.median(corners))
        grey = np.maximum(paper - grey, 0) * (255 / paper)
    return grey


def _fitted(grey: NDArray[np.float32], height: int, width: int, ink_box: int | None) -> NDArray[np.float32]:
    if grey.shape == (height, width):
        return grey
    room, by_mass = (height, width), False
    if ink_box is not None and (ink := grey > grey.max() / 4).any():
        ys, xs = np.flatnonzero(ink.any(axis=1)), np.flatnonzero(ink.any(axis=0))
        grey = grey[ys[0] : ys[-1] + 1, xs[0] : xs[-1] + 1]
        room, by_mass = (min(ink_box, height), min(ink_box, width)), True
    scale = min(room[0] / grey.shape[0], room[1] / grey.shape[1])
    rows, columns = (max(1, round(side * scale)) for side in grey.shape)
    method = Image.Resampling.BOX if scale < 1 else Image.Resampling.BILINEAR
    small = np.asarray(Image.fromarray(grey).resize((columns, rows), method)).clip(0, 255)
    top, left = (height - rows) // 2, (width - columns) // 2
    if by_mass:
        small = small * (255 / small.max())  # shrinking fades a thin line
        y, x = (np.average(places, weights=small) for places in np.indices(small.shape))
        top = min(max(round(height / 2 - y), 0), height - rows)
        left = min(max(round(width / 2 - x), 0), width - columns)
    return np.pad(small, ((top, height - rows - top), (left, width - columns - left)))


def _grey(image: Image.Image) -> NDArray[np.float32]:
    """Brightness from 0 to 255. What is transparent becomes white under dark ink, and black under light."""
    if image.mode.startswith("I"):  # 16 bits, which Pillow's conversion would clip
        deep = np.asarray(image, dtype=np.float32)
        return deep / np.float32(257) if deep.max() > 255 else deep
    if not image.has_transparency_data:
        return np.asarray(image.convert("L"), dtype=np.float32)
    grey, alpha = (np.asarray(band, dtype=np.float32) for band in image.convert("RGBA").convert("LA").split())
    alpha = alpha / np.float32(255)
    background = 0 if (grey * alpha).max() > 127 else 255
    return np.asarray(grey * alpha + background * (1 - alpha), dtype=np.float32)
