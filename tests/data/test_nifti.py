import gzip

import nibabel
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from nibabel import orientations

from duoscope.data.images.decode import BadImage, Limits, decoded_pixels, open_frames
from duoscope.data.images.fitting import fit_preprocessing
from tests.data.samples import grey, load, pixels, write, zipped

#: Slices from the feet up, with rows from front to back and columns from the patient's right, as in DICOM.
FRAMES = np.stack([grey(seed, (6, 8)) for seed in range(5)])
LPS = np.diag([-1.0, -1, 1, 1])


def nifti(frames=FRAMES, affine=LPS, kind=nibabel.Nifti1Image):
    return kind(frames.T, affine).to_bytes()


def frames_in(content):
    return np.stack([pixels(frame)[..., 0] for frame in open_frames(content)])


@pytest.mark.parametrize("axes", ["LPS", "RAS", "LAS", "PIR", "SRA"])
def test_the_frames_are_axial_however_the_volume_is_stored(axes):
    turn = orientations.ornt_transform(orientations.io_orientation(LPS), orientations.axcodes2ornt(axes))
    stored = nibabel.Nifti1Image(FRAMES.T, LPS).as_reoriented(turn)
    np.testing.assert_array_equal(frames_in(stored.to_bytes()), FRAMES)


def test_thick_sagittal_slices_stay_the_frames():
    sagittal = np.array([[0, 0, 4, 0], [-1, 0, 0, 0], [0, -1, 0, 0], [0, 0, 0, 1.0]])
    np.testing.assert_array_equal(frames_in(nifti(affine=sagittal)), FRAMES)


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        (gzip.compress(nifti()), FRAMES),
        (nifti(kind=nibabel.Nifti2Image), FRAMES),
        (nifti(FRAMES[0]), FRAMES[:1]),
        (nifti(np.stack([FRAMES, 255 - FRAMES])), np.concatenate([FRAMES, 255 - FRAMES])),
        (nifti(FRAMES.astype(np.float32) / 255), FRAMES),
        (nifti(np.repeat(FRAMES[..., None], 3, -1).view([(channel, "u1") for channel in "RGB"])[..., 0]), FRAMES),
    ],
    ids=["gzip", "nifti-2", "2-d", "4-d", "floats", "rgb"],
)
def test_each_form_gives_its_frames(content, expected):
    assert decoded_pixels(content) == expected.size
    np.testing.assert_array_equal(frames_in(content), expected)


def test_volumes_are_groups_with_one_scale_and_are_inflated_once(tmp_path, monkeypatch):
    units = np.full((3, 8, 8), 40, np.int16)
    units[:, 4:6] = np.array([100, 900, 1800])[:, None, None]
    units[:, 6:] = -1000
    halved = nibabel.Nifti1Image(units.T // 2, LPS)
    halved.header.set_slope_inter(2, 0)
    contents = {"A/1.nii.gz": gzip.compress(nifti(units)), "B/2.nii": halved.to_bytes()}
    found = load(write(tmp_path, {"scans.zip": zipped(contents)}) / "scans.zip")
    assert found["id"] == [f"{name}#frame={n}" for name in contents for n in (1, 2, 3)]
    assert (found.label_counts, len(set(found["group"]))) == ({"A": 3, "B": 3}, 2)

    preprocessing = fit_preprocessing(found)
    assert {preprocessing.decode(image).getpixel((0, 0))[0] for image in found["image"]} == {88}
    frames = open_frames(contents["A/1.nii.gz"])
    opened = []
    open_gzip = gzip.GzipFile
    monkeypatch.setattr(gzip, "GzipFile", lambda **given: opened.append(given) or open_gzip(**given))
    for frame in frames:
        preprocessing.decode(frame)
    assert len(opened) == 1


@pytest.mark.parametrize(
    ("content", "limits", "reason"),
    [
        (nifti(), Limits(pixels=40), "too large"),
        (nifti(), Limits(frames=4), "too many frames"),
        (gzip.compress(nifti()), Limits(file_bytes=500), "inflates"),
        (nifti()[:-9], Limits(), "cut short"),
        (gzip.compress(nifti())[:-20], Limits(), "corrupt"),
        (nifti(FRAMES.astype(np.complex64)), Limits(), "complex64"),
    ],
    ids=["pixels", "frames", "inflated", "cut", "cut gzip", "complex"],
)
def test_a_volume_that_cannot_be_used_gives_the_reason(content, limits, reason):
    with pytest.raises(BadImage, match=reason):
        pixels(open_frames(content, limits)[0])


@settings(derandomize=True, deadline=None, max_examples=100)
@given(st.integers(0, 348), st.binary(min_size=1, max_size=4))
@pytest.mark.filterwarnings("ignore")
def test_a_damaged_file_gives_a_picture_or_a_reason(position, damage):
    content = nifti()
    try:
        assert pixels(open_frames(content[:position] + damage + content[position + len(damage) :])[0]).shape[2] == 3
    except BadImage as error:
        assert str(error).startswith("it")
