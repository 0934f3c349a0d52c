"""One stored value gives one grey, and a stored model keeps the greys that it was fitted on."""

import io
import json

import imagecodecs
import numpy as np
import pytest
from PIL import Image, ImageOps
from pydicom import dcmread, dcmwrite, uid

import duoscope
from duoscope.data.images.decode import Preprocessing, open_frames
from duoscope.data.images.fitting import fit_preprocessing
from tests.data.samples import dicom, grey, load, pixels, saved, stack, write

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

GREY = grey()
TWELVE_BITS = np.rint(GREY / 255 * 4095).astype(np.uint16)
CT = {"Modality": "CT", "RescaleSlope": 1, "RescaleIntercept": -1024}


def scan(tissue, brightest, dtype="uint16", darkest=0):
    """`tissue` in the top left corner, beside a bright and a dark band."""
    values = np.full((32, 32), tissue, dtype)
    values[8:16] = brightest
    values[24:] = darkest
    return values


def fitted(folder, contents, inherited=None):
    write(folder, {f"{number}.dcm": content for number, content in enumerate(contents)})
    return fit_preprocessing(load(folder), inherited)


def corner(preprocessing, source):
    return preprocessing.decode(source).getpixel((0, 0))[0]


@pytest.mark.parametrize(
    ("contents", "expected"),
    [
        ([saved(scan(1000, top)) for top in (1010, 2000, 4000)], 62),
        ([dicom(scan(1000, top)) for top in (1010, 2000, 4000)], 62),
        ([dicom(scan(1000, top), bits=14) for top in (1010, 2000, 4000)], 16),
        ([dicom(scan(3095, top), "MONOCHROME1") for top in (3100, 4000)], 62),
        ([dicom(scan(1064, 1024 + top), **CT) for top in (40, 1000, 2000)], 88),
        ([dicom(scan(100, top), RescaleSlope=10.5, RescaleIntercept=0) for top in (101, 380)], 65),
        ([saved(scan(0.25, top, "float32"), "TIFF") for top in (0.3, 0.9, 1.8)], 32),
        ([saved(scan(0.001, top, "float32"), "TIFF") for top in (0.002, 0.003)], 65),
        ([saved(scan(0, top, "int32", -500), "TIFF") for top in (100, 500)], 128),
        ([saved(scan(1000, 1010, "float32"), "TIFF"), saved(scan(1000, 4000))], 62),
        ([saved(scan(32808, 32768 + top, darkest=31744)) for top in (100, 1000)], 133),
        ([stack([scan(1000, top) for top in (1010, 2000, 4000)])], 62),
    ],
    ids=[
        "png",
        "dicom stating 16 bits",
        "dicom stating 14 bits",
        "monochrome1",
        "ct",
        "rescaled",
        "floats",
        "small floats",
        "signed",
        "floats beside integers",
        "far from zero",
        "volume",
    ],
)
def test_one_stored_value_gives_one_grey_across_a_collection(tmp_path, contents, expected):
    preprocessing = fitted(tmp_path, contents)
    assert {corner(preprocessing, frame) for content in contents for frame in open_frames(content)} == {expected}


@pytest.mark.parametrize(
    ("volume", "expected"),
    [
        (dicom(np.stack([scan(1064, 1024 + top) for top in (40, 1200, 3000)]), **CT), 133),
        (stack([scan(1000, top) for top in (1010, 2000, 4000)]), 62),
    ],
    ids=["ct", "tiff"],
)
def test_a_volume_has_one_scale_even_for_a_model_that_has_none(volume, expected):
    assert {corner(Preprocessing(), frame) for frame in open_frames(volume)} == {expected}


def test_a_build_keeps_its_scale_and_tells_dark_from_bright(tmp_path):
    def image(level, seed):
        return saved((grey(seed) / 255 * level).astype(np.uint16))

    levels = {"dark": 1000, "bright": 4000}
    write(tmp_path, {f"{name}/{n}.png": image(level, n) for name, level in levels.items() for n in range(12)})
    model = duoscope.load(duoscope.build(tmp_path, name="deep", features="cld")["model"])
    assert model.preprocessing.integer_range == (0, 4095)
    assert [answer["label"] for answer in model.classify(image(1000, 50), image(4000, 51))] == ["dark", "bright"]


def test_hot_pixels_markers_and_an_odd_image_do_not_set_the_scale(tmp_path):
    hot = TWELVE_BITS.copy()
    hot[0, :2] = 60_000
    lettered = TWELVE_BITS.copy()
    lettered[:5, :10] = 65535
    assert fitted(tmp_path / "few", [saved(hot), saved(lettered)]).integer_range == (0, 4095)
    usual = [saved(scan(1000, 3000 + number)) for number in range(12)]
    assert fitted(tmp_path / "many", [*usual, saved(scan(1000, 50_000))]).integer_range == (0, 4095)


def test_a_small_bright_lesion_stays_brighter_than_its_surroundings(tmp_path):
    values = np.full((128, 128), 1000, np.uint16)
    values[60:63, 60:63] = 20_000
    greys = np.asarray(fitted(tmp_path, [saved(values)]).decode(saved(values)))[..., 0]
    assert (greys[0, 0], greys[61, 61]) == (62, 255)


def test_test_rows_do_not_set_the_scale_and_brighter_values_are_white(tmp_path):
    write(tmp_path, {"train/a/1.png": saved(scan(500, 1000)), "test/a/2.png": saved(scan(500, 60_000))})
    preprocessing = fit_preprocessing(load(tmp_path))
    assert np.unique(preprocessing.decode(tmp_path / "test/a/2.png")).tolist() == [0, 125, 255]


def test_a_few_more_images_keep_the_scale_and_so_the_cache(tmp_path):
    contents = [saved(scan(1000, top)) for top in (2500, 3000, 3300, 3900)]
    assert fitted(tmp_path, contents[:2]) == fitted(tmp_path, contents) != Preprocessing()


def test_a_parents_scale_is_kept_where_it_suits(tmp_path):
    parent = Preprocessing(integer_range=(0, 4095))
    assert fitted(tmp_path / "8", [saved(GREY)], parent) == parent
    assert fitted(tmp_path / "10", [saved(scan(500, 1000))], parent) == parent
    assert fitted(tmp_path / "16", [saved(scan(500, 60_000))], parent).integer_range == (0, 65535)


@pytest.mark.parametrize("factor", [1, 4095 / 255, 257])
def test_a_dark_deep_query_to_a_model_of_eight_bits_stays_dark(factor):
    dark = GREY // 5
    np.testing.assert_array_equal(pixels(saved(np.rint(dark * float(factor)).astype(np.uint16))), pixels(saved(dark)))


def test_floats_are_the_same_values_to_a_model_of_integers_unless_they_are_of_0_to_1():
    preprocessing = Preprocessing(integer_range=(0, 4095))
    assert corner(preprocessing, scan(1000, 1010, "float64")) == 62
    assert corner(preprocessing, scan(0.2, 0.9, "float64")) == 51


@pytest.mark.parametrize("encode", [imagecodecs.png_encode, imagecodecs.tiff_encode])
def test_sixteen_bits_of_colour_are_only_a_container(encode):
    colours = np.dstack([TWELVE_BITS, TWELVE_BITS[::-1], 4095 - TWELVE_BITS])
    np.testing.assert_array_equal(pixels(bytes(encode(colours))), np.dstack([GREY, GREY[::-1], 255 - GREY]))


@pytest.mark.parametrize("orientation", range(1, 9))
def test_deep_colour_is_turned_upright(orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    turned = saved(GREY, exif=exif)
    start = turned.index(b"eXIf") - 4
    chunk = turned[start : start + 12 + int.from_bytes(turned[start : start + 4])]
    deep = bytes(imagecodecs.png_encode(np.dstack([TWELVE_BITS] * 3)))
    upright = ImageOps.exif_transpose(Image.open(io.BytesIO(turned)))
    np.testing.assert_array_equal(pixels(deep[:33] + chunk + deep[33:])[..., 0], upright)


@pytest.mark.parametrize(("padding", "window"), [(-2000, {}), (30_000, {}), (30_000, {"WindowCenter": 0})])
def test_padding_is_black_and_counts_for_no_scale(tmp_path, padding, window):
    window = window and {**window, "WindowWidth": 2000}
    plain = scan(1064, 2024, "int16", 24)
    padded = plain.copy()
    padded[24:, :16] = padding
    data = dcmread(io.BytesIO(dicom(padded, **CT, **window)))
    data.add_new("PixelPaddingValue", "SS", padding)
    dcmwrite(tmp_path / "padded.dcm", data)
    assert np.unique(pixels(tmp_path / "padded.dcm")).tolist() == [0, 133, 255]
    assert fit_preprocessing(load(tmp_path)) == fitted(tmp_path / "plain", [dicom(plain, **CT, **window)])


def big_endian_palette():
    fields = {}
    for colour in ("Red", "Green", "Blue"):
        fields[f"{colour}PaletteColorLookupTableDescriptor"] = [256, 0, 16]
        fields[f"{colour}PaletteColorLookupTableData"] = (np.arange(256) * 256 + 128).astype(">u2").tobytes()
    return dicom(GREY, "PALETTE COLOR", syntax=uid.ExplicitVRBigEndian, **fields)


def float_map():
    data = dcmread(io.BytesIO(dicom(GREY, WindowCenter=0.5, WindowWidth=1, BitsAllocated=32)))
    del data.PixelData, data.BitsStored, data.HighBit, data.PixelRepresentation
    data.FloatPixelData = (GREY / 255).astype("<f4").tobytes()
    file = io.BytesIO()
    dcmwrite(file, data)
    return file.getvalue()


@pytest.mark.parametrize("make", [big_endian_palette, float_map])
def test_big_endian_palettes_and_float_windows_give_the_picture(make):
    np.testing.assert_array_equal(pixels(make())[..., 0], GREY)


@pytest.mark.parametrize(
    ("content", "by_release"),
    [
        (saved(scan(1000, 2000)), (125, 125, 125)),
        (saved(scan(2.5, 5, "float32"), "TIFF"), (2, 128, 128)),
        (saved(scan(1000, 4000), "TIFF", tiffinfo={262: 0}), (62, 193, 193)),
        (dicom(scan(1000, 2000), bits=12), (125, 125, 125)),
        (dicom(scan(1064, 1064), **CT), (255, 255, 255)),
    ],
    ids=["png", "floats", "white is zero", "stated bits", "ct"],
)
def test_a_stored_model_decodes_as_its_release_did(content, by_release):
    """Releases 0.1.0, 0.2.0 and 0.3.0 wrote these versions and formats. The first read no DICOM."""
    stored = [({"version": 1}, 1), ({"version": 1}, 2), ({"version": 2}, 2)]
    assert tuple(corner(Preprocessing.from_stored(*each), content) for each in stored) == by_release


def test_settings_survive_json_and_an_old_models_are_unchanged():
    new = Preprocessing(integer_range=(-1024.0, 2047.0))
    assert Preprocessing.from_stored(json.loads(json.dumps(new.settings())), 3) == new
    assert Preprocessing(version=2).settings() == {"version": 2, "max_side": 1024}
