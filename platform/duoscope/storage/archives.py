"""Zip files, read in place: nothing is ever unpacked to disk."""

import io
import re
import struct
import zipfile
import zlib
from typing import BinaryIO

from duoscope.errors import DuoscopeError

#: An archive may expand to this many times its size, or to the allowance if that is more.
MAX_EXPANSION = 200
ALLOWANCE = 2**30
#: A member's local header, of which only the lengths of the name and the extra field that follow it are needed.
_LOCAL_HEADER = struct.Struct("<26xHH")
_ENCRYPTED_FLAG = 1
_OUTSIDE = re.compile(r"^/|^[A-Za-z]:/|(^|/)\.\.(/|$)")

Directory = dict[str, zipfile.ZipInfo]


class Unreadable(DuoscopeError):
    """A file that cannot be read. The message is the reason alone; callers say which file it was."""


def read_directory(file: BinaryIO) -> Directory:
    """The archive's files by their names, which have forward slashes and stay inside it."""
    try:
        with zipfile.ZipFile(file, metadata_encoding="utf-8") as archive:
            members = archive.infolist()
    except UnicodeDecodeError:
        raise Unreadable("the names in the zip are not UTF-8; unpack it") from None
    except (zipfile.BadZipFile, NotImplementedError) as error:
        raise Unreadable(f"the zip is corrupt or cut short ({error})") from None
    expanded = sum(member.file_size for member in members)
    if expanded > max(ALLOWANCE, MAX_EXPANSION * file.seek(0, io.SEEK_END)):
        raise Unreadable(f"the zip expands to {expanded / 2**30:,.1f} GiB, over {MAX_EXPANSION} times its size")
    directory = {}
    for member in members:
        name = member.filename.replace("\\", "/").removeprefix("./")
        if not name or name.endswith("/"):
            continue
        if _OUTSIDE.search(name):
            raise Unreadable(f"the zip's member '{name}' points outside it")
        if member.flag_bits & _ENCRYPTED_FLAG or member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            raise Unreadable("the zip is encrypted, or compressed with another method than Deflate; unpack it")
        directory[name] = member
    return directory


def read_member(file: BinaryIO, member: zipfile.ZipInfo, count: int) -> bytes:
    """A member's first `count` bytes.

    `ZipFile.read` locks a shared file, which would make threads wait out each other's requests.
    """
    try:
        file.seek(member.header_offset)
        name_length, extra_length = _LOCAL_HEADER.unpack(file.read(_LOCAL_HEADER.size))
        file.seek(name_length + extra_length, io.SEEK_CUR)
        # Asking for no more than the stated size stops a member that understates it: its checksum then fails.
        return zipfile.ZipExtFile(file, "r", member).read(min(count, member.file_size))
    except (zipfile.BadZipFile, zlib.error, struct.error, EOFError, ValueError) as error:
        raise Unreadable(f"its zip is corrupt ({error})") from None
