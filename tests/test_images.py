import gzip
import struct

import numpy as np
import pytest
from PIL import Image

from fastmlp.io import images
from fastmlp.io.images import picture_files, read_images, read_labels

SHAPE = (28, 28)
DIGIT = np.zeros(SHAPE, np.uint8)
DIGIT[5:8, 7:21], DIGIT[8:23, 17:20], DIGIT[8:23, 16] = 255, 250, 90
BLACK, WHITE = np.zeros_like(DIGIT), np.full_like(DIGIT, 255)

PNGS = {
    "grey": Image.fromarray(DIGIT),
    "rgb": Image.fromarray(DIGIT).convert("RGB"),
    "opaque rgba": Image.fromarray(255 - DIGIT).convert("RGBA"),
    "palette": Image.fromarray(DIGIT).convert("P"),
    "16 bits": Image.fromarray(DIGIT.astype(np.uint16) * 257),
    "ink on white": Image.fromarray(255 - DIGIT),
    "ink on grey": Image.fromarray(((255 - DIGIT) * 0.6).round().astype(np.uint8)),
    "black on clear": Image.fromarray(np.dstack([BLACK] * 3 + [DIGIT])),
    "white on clear": Image.fromarray(np.dstack([WHITE] * 3 + [DIGIT])),
    "large": Image.fromarray(255 - DIGIT).resize((280, 280), Image.Resampling.NEAREST),
    "narrow": Image.fromarray(255 - DIGIT[:, 4:24]),
}


@pytest.mark.parametrize("case", PNGS)
def test_png_as_people_save_it(tmp_path, case):
    PNGS[case].save(tmp_path / "a.png")
    np.testing.assert_allclose(read_images(tmp_path / "a.png", SHAPE), DIGIT.reshape(1, -1), atol=1)


def test_a_drawing_is_framed_like_mnist_wherever_it_is(tmp_path):
    for name, zoom, top, left in [("1.png", 3, 0, 200), ("2.png", 8, 70, 10)]:
        page = np.full((300, 400), 255, np.uint8)
        page[top : top + 28 * zoom, left : left + 28 * zoom] -= DIGIT.repeat(zoom, 0).repeat(zoom, 1)
        Image.fromarray(page).save(tmp_path / name)
    Image.fromarray(DIGIT).save(tmp_path / "3.png")
    small, large, exact = read_images(tmp_path, SHAPE, ink_box=20).reshape(3, *SHAPE)
    assert np.abs(small - large).mean() < 3
    assert large.any(axis=1).sum() == 20
    np.testing.assert_allclose([np.average(at, weights=large) for at in np.indices(SHAPE)], 14, atol=0.5)
    np.testing.assert_array_equal(exact, DIGIT)


def test_folder_is_read_in_natural_order_and_scaled(tmp_path):
    for name, level in [("10.png", 255), ("2.PNG", 51)]:
        Image.fromarray((DIGIT > 0) * np.uint8(level)).save(tmp_path / name)
    (tmp_path / "._2.png").write_bytes(b"a macOS side file")
    assert [file.name for file in picture_files(tmp_path)] == ["2.PNG", "10.png"]
    np.testing.assert_allclose(read_images(tmp_path, SHAPE, 16).max(axis=1), [3.2, 16], rtol=1e-6)


@pytest.mark.parametrize(
    "array", [DIGIT, DIGIT.ravel(), DIGIT[None, ..., None], DIGIT / 255, np.asfortranarray(DIGIT, ">i4")]
)
def test_npy(tmp_path, array):
    np.save(tmp_path / "a.npy", array)
    np.testing.assert_allclose(read_images(tmp_path / "a.npy", SHAPE), DIGIT.reshape(1, -1), atol=1e-4)


def test_idx(tmp_path):
    (tmp_path / "x").write_bytes(gzip.compress(struct.pack(">4I", 0x803, 2, 28, 28) + DIGIT.tobytes() * 2))
    (tmp_path / "y").write_bytes(struct.pack(">2I2B", 0x801, 2, 7, 1))
    np.testing.assert_array_equal(read_images(tmp_path / "x", SHAPE), [DIGIT.ravel()] * 2)
    assert read_labels(tmp_path / "y").tolist() == [7, 1]
    with pytest.raises(ValueError, match="one number an image"):
        read_labels(tmp_path / "x")


@pytest.mark.parametrize(
    ("array", "message"),
    [
        (np.zeros((2, 8, 8)), "28 x 28"),
        (np.zeros((0, 784)), "28 x 28"),
        (DIGIT - 0.5, "from -0.5"),
        (DIGIT * np.nan, "nan"),
        (np.array([{}]), "not an array of numbers"),
        (np.array(["a"]), "not numbers"),
    ],
)
def test_bad_arrays(tmp_path, array, message):
    np.save(tmp_path / "a.npy", array)
    with pytest.raises(ValueError, match=message):
        read_images(tmp_path / "a.npy", SHAPE)


@pytest.mark.parametrize("label", [2.5, -1, np.nan])
def test_bad_labels(tmp_path, label):
    np.save(tmp_path / "y.npy", [1, label])
    with pytest.raises(ValueError, match=f"label {label}"):
        read_labels(tmp_path / "y.npy")


def test_bad_files(tmp_path, monkeypatch):
    with pytest.raises(ValueError, match=r"no \.png"):
        read_images(tmp_path, SHAPE)
    np.save(tmp_path / "a.npy", DIGIT)
    PNGS["large"].save(tmp_path / "a.png")
    for name in ("a.npy", "a.png"):
        (tmp_path / f"cut{name}").write_bytes((tmp_path / name).read_bytes()[:200])
        with pytest.raises(ValueError, match="truncated"):
            read_images(tmp_path / f"cut{name}", SHAPE)
    monkeypatch.setattr(images, "MAX_PIXELS", 1000)
    with pytest.raises(ValueError, match="limit"):
        read_images(tmp_path / "a.png", SHAPE)


def test_a_folder_of_mixed_formats_loses_no_picture(tmp_path):
    for name in ("1.png", "2.JPG", "3.jpeg", "4.bmp", "5.webp"):
        Image.fromarray(255 - DIGIT).save(tmp_path / name, quality=100, lossless=True)
    np.testing.assert_allclose(read_images(tmp_path, SHAPE), [DIGIT.ravel()] * 5, atol=4)
