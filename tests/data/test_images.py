import struct
import zlib

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from duoscope.data.images.decode import BadImage, Preprocessing
from tests.data.samples import grey, pixels, saved
from tests.support import check_image

GREY = grey()


def rotated_with_exif():
    exif = Image.Exif()
    exif[0x0112] = 6
    return saved(Image.fromarray(np.rot90(GREY)), "PNG", exif=exif)


@pytest.mark.parametrize(
    "content",
    [
        saved(Image.fromarray(GREY), "PNG"),
        saved(Image.fromarray(GREY), "GIF"),
        saved(Image.fromarray(GREY).convert("RGBA"), "PNG"),
        saved(Image.fromarray(GREY).convert("CMYK"), "TIFF"),
        saved(Image.fromarray(GREY).convert("RGB"), "WEBP", lossless=True),
        saved(Image.fromarray(GREY.astype(np.uint16) * 257), "PNG"),
        saved(Image.fromarray(np.rint(GREY / 255 * 4095).astype(np.uint16)), "TIFF"),
        saved(Image.fromarray(GREY.astype(np.float32) / 255), "TIFF"),
        rotated_with_exif(),
        saved(GREY, "BMP"),
        saved(np.rot90(GREY), "TIFF", tiffinfo={0x0112: 6}),
        saved(65535 - GREY.astype(np.uint16) * 257, "TIFF", tiffinfo={262: 0}),
    ],
    ids=[
        "grey",
        "palette",
        "alpha",
        "cmyk",
        "webp",
        "16-bit",
        "12-bit",
        "float",
        "exif",
        "bmp",
        "turned tiff",
        "negative",
    ],
)
def test_lossless_forms_of_a_picture_give_the_same_pixels(content):
    np.testing.assert_array_equal(Preprocessing().decode(content), np.dstack([GREY] * 3))


def test_transparency_is_white():
    assert Preprocessing().decode(Image.new("RGBA", (4, 4), (0, 0, 0, 0))).getpixel((0, 0)) == (255, 255, 255)


def test_a_large_image_is_scaled_down_and_keeps_its_shape():
    assert Preprocessing().decode(saved(Image.new("RGB", (4000, 1000)), "JPEG")).size == (1024, 256)


def png_claiming(width, height):
    content = saved(Image.new("L", (1, 1)), "PNG")
    header = b"IHDR" + struct.pack(">II", width, height) + content[24:29]
    return content[:12] + header + struct.pack(">I", zlib.crc32(header)) + content[33:]


@pytest.mark.parametrize(
    ("content", "reason"),
    [
        (b"", "corrupt"),
        (b"%!PS-Adobe-3.0 EPSF-3.0", "not one of"),
        (saved(Image.fromarray(GREY), "JPEG")[:-300], "truncated"),
        (saved(Image.fromarray(GREY), "PNG")[:-300], "corrupt"),
        (png_claiming(9000, 9000), "too large"),
        (png_claiming(50_000, 50_000), "too large"),
        (
            saved(Image.fromarray(GREY), "TIFF", save_all=True, append_images=[Image.fromarray(GREY)]),
            "frames",
        ),
    ],
    ids=["empty", "postscript", "cut jpeg", "cut png", "large", "bomb", "stack"],
)
def test_the_quick_check_and_the_full_read_both_give_the_reason(tmp_path, content, reason):
    (path := tmp_path / "image.png").write_bytes(content)
    for read in (check_image, Preprocessing().decode):
        with pytest.raises(BadImage, match=reason):
            read(path)


def test_floats_a_little_over_one_are_not_black():
    np.testing.assert_array_equal(pixels(saved(GREY.astype(np.float32) / 200, "TIFF"))[..., 0], GREY)


def test_bytes_are_never_taken_for_a_path(tmp_path):
    (path := tmp_path / "image.png").write_bytes(saved(GREY))
    with pytest.raises(BadImage, match="corrupt"):
        pixels(bytes(path))


@settings(derandomize=True, deadline=None, max_examples=150)
@given(st.sampled_from(["PNG", "JPEG", "TIFF", "GIF", "BMP", "WEBP"]), st.integers(0, 200), st.binary(max_size=4))
@pytest.mark.filterwarnings("ignore")
def test_a_damaged_file_gives_a_picture_or_a_reason(kind, position, damage):
    content = saved(GREY, kind)
    try:
        assert pixels(content[:position] + damage + content[position + len(damage) :]).shape[2] == 3
    except BadImage as error:
        assert str(error).startswith("it")
