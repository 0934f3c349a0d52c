import stat
from pathlib import Path

import imagecodecs
import numpy as np
import pydicom
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydicom import uid
from pydicom.encaps import encapsulate

from duoscope import DuoscopeError
from duoscope.config.jobs.base import DataSettings
from duoscope.data.images.decode import BadImage, Limits, open_frames
from duoscope.data.privacy.split_record import SplitRecord
from duoscope.data.splits import assign_splits
from tests.data.samples import dataset, dicom, grey, load, pixels, saved, write

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

GREY = grey()
DEEP = GREY.astype(np.uint16) * 257
BUNDLED = Path(pydicom.__file__).parent / "data" / "test_files"
RAMP = (np.arange(256, dtype="<u2")[::-1] * 257).tobytes()
PALETTE = {f"{colour}PaletteColorLookupTableData": RAMP for colour in ("Red", "Green", "Blue")}
PALETTE |= {name.replace("Data", "Descriptor"): [256, 0, 16] for name in PALETTE}
WINDOW = {"WindowCenter": [128, 5], "WindowWidth": [256, 9]}
RESCALE = {"RescaleSlope": 0.5, "RescaleIntercept": -1024}
STORED = GREY.astype(np.uint16) * 2 + 2048


def compressed(syntax, frame):
    return dicom(DEEP, syntax=syntax, PixelData=encapsulate([bytes(frame)]))


def table(entries, first, bits):
    item = dataset()
    item.add_new("LUTDescriptor", "US", [len(entries), first, bits])
    item.add_new("LUTData", "OW", np.asarray(entries, "<u2").tobytes())
    return [item]


FORMS = {
    "8-bit": dicom(GREY),
    "16-bit": dicom(DEEP),
    "monochrome1": dicom(255 - GREY, "MONOCHROME1", PresentationLUTShape="INVERSE"),
    "rescale and window": dicom(STORED, **RESCALE, **WINDOW),
    "signed": dicom(GREY.astype(np.int16) - 100, WindowCenter=28, WindowWidth=256),
    "enhanced": dicom(
        STORED,
        WindowCenter=1,
        WindowWidth=2,
        SharedFunctionalGroupsSequence=[dataset(PixelValueTransformationSequence=[dataset(**RESCALE)])],
        PerFrameFunctionalGroupsSequence=[dataset(FrameVOILUTSequence=[dataset(**WINDOW)])],
    ),
    "voi table": dicom(STORED, VOILUTSequence=table(np.arange(512) // 2, 2048, 8)),
    "modality table": dicom(255 - GREY, ModalityLUTSequence=table(np.arange(256)[::-1], 0, 16), **WINDOW),
    "rgb": dicom(np.dstack([GREY] * 3), "RGB"),
    "ybr": dicom(np.dstack([GREY, *[np.full_like(GREY, 128)] * 2]), "YBR_FULL"),
    "palette": dicom(255 - GREY, "PALETTE COLOR", **PALETTE),
    "implicit": dicom(DEEP, syntax=uid.ImplicitVRLittleEndian),
    "deflated": dicom(DEEP, syntax=uid.DeflatedExplicitVRLittleEndian),
    "rle": dicom(DEEP, syntax=uid.RLELossless),
    "jpeg lossless": compressed(uid.JPEGLosslessSV1, imagecodecs.jpeg8_encode(DEEP, lossless=True, bitspersample=16)),
    "jpeg-ls": compressed(uid.JPEGLSLossless, imagecodecs.jpegls_encode(DEEP)),
    "jpeg 2000": compressed(uid.JPEG2000Lossless, imagecodecs.jpeg2k_encode(DEEP, codecformat="j2k")),
}


@pytest.mark.parametrize("form", FORMS)
def test_lossless_forms_give_the_pixels_of_the_png(form):
    np.testing.assert_array_equal(pixels(FORMS[form]), pixels(saved(GREY)))


def rendered_by_pydicom(path):
    """(frames, rows, columns, 1 or 3), in pydicom's own units."""
    data = pydicom.dcmread(path)
    # Pillow is the outside decoder for the compressed files that it can read.
    plugins = pydicom.pixels.get_decoder(data.file_meta.TransferSyntaxUID).available_plugins
    try:
        values = pydicom.pixels.pixel_array(data, decoding_plugin="pillow" if "pillow" in plugins else "")
    except RuntimeError:
        values = data.pixel_array
    if data.PhotometricInterpretation == "PALETTE COLOR":
        values = pydicom.pixels.apply_color_lut(values, data)
    elif data.SamplesPerPixel == 1:
        values = pydicom.pixels.apply_voi_lut(pydicom.pixels.apply_modality_lut(values, data), data)
    return values.reshape(int(data.get("NumberOfFrames") or 1), data.Rows, data.Columns, -1).astype(float)


@pytest.mark.parametrize("path", sorted(BUNDLED.glob("*.dcm")), ids=lambda path: path.stem)
def test_pydicoms_files_give_its_rendering_or_a_reason(path):
    try:
        ours = [pixels(frame) for frame in open_frames(path)]
    except BadImage:
        with pytest.raises((AttributeError, ValueError, RuntimeError, pydicom.errors.InvalidDicomError)):
            rendered_by_pydicom(path)
        return
    for frame, theirs in zip(ours, rendered_by_pydicom(path), strict=True):
        theirs = np.broadcast_to(theirs, frame.shape).ravel()
        # The same up to the scale to 8 bits, its rounding, and the few values that it clips.
        greys = frame.ravel()
        black = theirs[greys == greys.min()].max()
        white = theirs[greys == greys.max()].min()
        scaled = np.interp(theirs, (black, white), (greys.min(), greys.max()))
        assert np.abs(scaled - greys).max() <= 1.5
        assert np.ptp(greys) >= min(np.ptp(theirs) / 17, 50)  # 12 stated bits have 16 values to a grey


@pytest.mark.parametrize("name", ["RLE", "bigendian", "implicit", "jp2klossless", "jpeg_ls_lossless"])
def test_each_transfer_syntax_gives_the_uncompressed_picture(name):
    np.testing.assert_array_equal(pixels(BUNDLED / f"MR_small_{name}.dcm"), pixels(BUNDLED / "MR_small.dcm"))


@pytest.mark.parametrize(
    ("content", "limits", "reason"),
    [
        (dicom(GREY, Rows=9000, Columns=9000), Limits(), "too large"),
        (dicom(GREY, NumberOfFrames=10_001), Limits(), "too many frames"),
        (dicom(GREY, NumberOfFrames=2), Limits(), "less than expected"),
        (FORMS["deflated"], Limits(file_bytes=4000), "inflates"),
        (compressed(uid.JPEGLSLossless, imagecodecs.jpegls_encode(np.zeros((900, 900), "u2"))), Limits(), "corrupt"),
        (compressed(uid.JPEGBaseline8Bit, saved(GREY, "JPEG")[:-400]), Limits(), "cut short"),
    ],
    ids=["pixels", "frames", "missing frame", "deflated", "larger inside", "cut"],
)
def test_a_file_that_misstates_itself_is_refused(content, limits, reason):
    with pytest.raises(BadImage, match=reason):
        pixels(open_frames(content, limits)[0])


@settings(derandomize=True, deadline=None, max_examples=200)
@given(st.sampled_from(sorted(FORMS)), st.integers(132, 700), st.binary(min_size=1, max_size=3))
def test_a_damaged_file_gives_a_picture_or_a_reason(form, position, damage):
    try:
        assert pixels(FORMS[form][:position] + damage + FORMS[form][position + len(damage) :]).shape[2] == 3
    except BadImage as error:
        assert str(error).startswith("it")


@pytest.fixture
def scans(tmp_path, monkeypatch):
    monkeypatch.delenv("DUOSCOPE_PATIENT_KEY", raising=False)
    contents = {
        f"{'AB'[n % 2]}/{name}": dicom(grey(n), PatientID=f"MRN-{n // 2}", PatientName="Secret^Name")
        for n, name in enumerate(["IM0001", "1.2.840.77", "c.DCM", "d.dcm"])
    }
    return write(tmp_path / "scans", contents | {"LICENSE": "text", "DICOMDIR": dicom(GREY)})


def test_the_patient_is_the_group_and_nothing_else_of_them_is_kept(scans, home, monkeypatch):
    found = load(scans)
    groups = dict(zip(found["id"], found["group"], strict=True))
    assert groups["A/IM0001"] == groups["B/1.2.840.77"] != groups["A/c.DCM"] == groups["B/d.dcm"]
    assert len(groups) == 4
    assert not any(secret in str(found.table.to_pydict()) for secret in ("MRN", "Secret"))
    assert stat.S_IMODE((home / "patient.key").stat().st_mode) == 0o600
    monkeypatch.setenv("DUOSCOPE_PATIENT_KEY", (home / "patient.key").read_text())
    assert load(scans)["group"] == found["group"]
    write(scans, {"items.csv": "image,patient\nA/IM0001,mine\nB/d.dcm,\n"})
    assert load(scans / "items.csv", site="x")["group"] == ["x/mine", f"x/{groups['B/d.dcm']}"]


def test_a_later_version_with_another_key_is_refused(scans, monkeypatch):
    data = DataSettings(path=scans)
    first = assign_splits(load(scans), data, SplitRecord())
    earlier = SplitRecord(SplitRecord.from_table(SplitRecord.of(first).to_table()).assigned)
    assert assign_splits(load(scans), data, earlier)["split"] == first["split"]
    monkeypatch.setenv("DUOSCOPE_PATIENT_KEY", "another key of enough length")
    assert set(load(scans)["group"]).isdisjoint(first["group"])
    with pytest.raises(DuoscopeError, match="another patient key"):
        assign_splits(load(scans), data, earlier)
    assert assign_splits(load(scans, site="elsewhere"), data, earlier).has("split").all()
    monkeypatch.setenv("DUOSCOPE_PATIENT_KEY", "short")
    with pytest.raises(DuoscopeError, match="too short"):
        load(scans)
