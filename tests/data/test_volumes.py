import numpy as np
import pytest
from PIL import Image

from duoscope import DuoscopeError
from duoscope.data.collection import DIGEST
from duoscope.data.images.decode import BadImage, Limits, Preprocessing
from duoscope.data.inputs import frames_of, gather_items, volumes
from duoscope.storage import files
from tests.data.samples import dicom, grey, load, pixels, saved, stack, write
from tests.support import check_image

FRAMES = [grey(seed) for seed in range(3)]
VOLUMES = {
    "v.tif": stack(FRAMES),
    "v.gif": stack(FRAMES, "GIF"),
    "v.png": stack(FRAMES, "PNG"),
    "v.webp": stack(FRAMES, "WEBP", lossless=True),
    "v.dcm": dicom(np.stack(FRAMES)),
}


@pytest.mark.parametrize("name", VOLUMES)
def test_each_frame_is_an_item_that_can_be_read_back_in_any_order(tmp_path, name, monkeypatch):
    found = load(write(tmp_path, {name: VOLUMES[name]}))
    assert found["id"] == [f"{name}#frame={n}" for n in (1, 2, 3)]
    assert (len(set(found["group"])), len(set(found[DIGEST])), found.has("group").all()) == (1, 3, True)
    reads, read_bytes = [], files.read_bytes
    monkeypatch.setattr(files, "read_bytes", lambda *given: reads.append(given) or read_bytes(*given))
    for row in (2, 0, 1, 1):
        decoded = Preprocessing().decode_checked(found["image"][row], found[DIGEST][row])
        np.testing.assert_array_equal(decoded, pixels(saved(FRAMES[row])))
    assert len(reads) == 1


def test_a_changed_volume_is_noticed(tmp_path):
    locator = f"{write(tmp_path, VOLUMES)}/v.tif#frame=2"
    digest = check_image(locator)
    write(tmp_path, {"v.tif": stack(FRAMES * 2)})
    with pytest.raises(DuoscopeError, match="changed"):
        Preprocessing().decode_checked(locator, digest)
    with pytest.raises(BadImage, match="from 1 to 6"):
        check_image(locator.replace("=2", "=7"))


def test_a_tiffs_preview_is_not_a_frame():
    preview = Image.fromarray(grey(shape=(4, 6)))
    preview.encoderinfo = {"tiffinfo": {254: 1}}
    content = saved(FRAMES[0], "TIFF", save_all=True, append_images=[preview])
    np.testing.assert_array_equal(pixels(content), pixels(saved(FRAMES[0])))


def test_inputs_expand_and_say_which_items_are_a_volume(tmp_path):
    path = write(tmp_path, VOLUMES) / "v.dcm"
    items = gather_items([VOLUMES["v.tif"], saved(FRAMES[0]), VOLUMES["v.gif"], path], None, ["a", None, "a"])
    assert volumes([item[0] for item in items]) == [("a", slice(0, 3)), ("a", slice(4, 7)), (str(path), slice(7, 10))]
    expected = [*FRAMES, FRAMES[0], *FRAMES, *FRAMES]
    np.testing.assert_array_equal([pixels(item[1])[..., 0] for item in items], expected)
    assert [item[2] for item in gather_items([path], "macula")] == ["macula"] * 3


@pytest.mark.parametrize("name", VOLUMES)
@pytest.mark.parametrize(
    ("limits", "reason"),
    [(Limits(pixels=2000), "too large"), (Limits(frames=2), "too many"), (Limits(total_pixels=5000), "together")],
)
def test_a_caller_may_accept_less(name, limits, reason):
    with pytest.raises(DuoscopeError, match=f"upload: .*{reason}"):
        frames_of(VOLUMES[name], "upload", limits)
