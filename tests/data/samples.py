"""Small files of each kind, made in memory."""

import io
import zipfile

import numpy as np
from PIL import Image
from pydicom import Dataset, dcmwrite, uid
from pydicom.dataset import FileMetaDataset

from duoscope.config.jobs.base import DataSettings
from duoscope.data.images.decode import Preprocessing
from duoscope.data.load import load_collection, read_collection


def read(path, **settings):
    return read_collection(DataSettings(path=path, **settings))


def load(path, **settings):
    return load_collection(DataSettings(path=path, **settings))


def grey(seed=0, shape=(40, 60)):
    return np.random.default_rng(seed).integers(0, 256, shape, dtype=np.uint8)


def pixels(source):
    return np.asarray(Preprocessing().decode(source))


def saved(image, kind="PNG", **options):
    file = io.BytesIO()
    (image if isinstance(image, Image.Image) else Image.fromarray(image)).save(file, kind, **options)
    return file.getvalue()


def stack(frames, kind="TIFF", **options):
    return saved(frames[0], kind, save_all=True, append_images=list(map(Image.fromarray, frames[1:])), **options)


def dataset(**fields):
    data = Dataset()
    for name, value in fields.items():
        setattr(data, name, value)
    return data


def dicom(values, colour="MONOCHROME2", bits=None, syntax=uid.ExplicitVRLittleEndian, **fields):
    data = dataset(SOPClassUID=uid.SecondaryCaptureImageStorage, SOPInstanceUID="1.2.3")
    data.file_meta = FileMetaDataset()
    data.set_pixel_data(values, colour, bits or 8 * values.itemsize, generate_instance_uid=False)
    data.update(dataset(**fields))
    if syntax == uid.RLELossless:
        data.compress(syntax, generate_instance_uid=False)
    data.file_meta.TransferSyntaxUID = syntax
    data["PixelData"].is_undefined_length = syntax.is_encapsulated
    dcmwrite(file := io.BytesIO(), data, enforce_file_format=True)
    return file.getvalue()


def write(folder, contents):
    for name, content in contents.items():
        (path := folder / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
    return folder


def zipped(contents, compression=zipfile.ZIP_DEFLATED):
    with zipfile.ZipFile(file := io.BytesIO(), "w", compression) as archive:
        for name, content in contents.items():
            archive.writestr(name, content)
    return file.getvalue()
