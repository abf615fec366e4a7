"""The checkpoint file: an uncompressed `.npz` of plain arrays and a JSON header, never a pickle."""

import contextlib
import io
import json
import os
import uuid
import zipfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.lib import format as npy
from numpy.typing import NDArray

from ilstd_core.errors import Damaged, InvalidInput, NewerFormat
from ilstd_core.stored import migrations

FORMAT = migrations.FORMAT
_SLICE = 2**20
PARTIAL_SUFFIX = ".partial"
# What zipfile, NumPy, json and our own constructors raise on bytes that are not a checkpoint.
_MALFORMED = (
    zipfile.BadZipFile,
    ArithmeticError,
    AttributeError,
    EOFError,
    LookupError,
    OSError,
    RuntimeError,
    TypeError,
    ValueError,
)


@dataclass(frozen=True)
class Checkpoint:
    """The contents of a file. `snapshot` gives them their meaning."""

    header: dict[str, Any]
    arrays: dict[str, NDArray[Any]]


def write(checkpoint: Checkpoint, file: IO[bytes]) -> None:
    """Write a checkpoint to an open file."""
    listed = {"format": FORMAT, "arrays": list(checkpoint.arrays)}
    header = json.dumps(checkpoint.header | listed).encode()
    with zipfile.ZipFile(file, "w") as archive:
        for name, array in {"header": np.frombuffer(header, np.uint8), **checkpoint.arrays}.items():
            contiguous = np.ascontiguousarray(array)
            with archive.open(zipfile.ZipInfo(f"{name}.npy"), "w", force_zip64=True) as member:
                # `np.savez` would copy each array while holding the GIL, and so hold up queries.
                npy.write_array_header_1_0(member, npy.header_data_from_array_1_0(contiguous))
                data = contiguous.reshape(-1).view(np.uint8).data
                for start in range(0, len(data), _SLICE):
                    member.write(data[start : start + _SLICE])


def read(file: IO[bytes], name: str) -> Checkpoint:
    """Read a checkpoint, verifying every checksum, and migrate it. Its arrays are read-only."""
    with reading(name), zipfile.ZipFile(file) as archive:
        if sum(member.file_size for member in archive.infolist()) > file.seek(0, os.SEEK_END):
            raise ValueError("its arrays are compressed, or claim more bytes than the file has")
        header = json.loads(_array(archive, "header.npy").tobytes())
        if header["format"] > FORMAT:
            raise NewerFormat(
                f"{name} has format {header['format']}, from a newer release; "
                f"this one reads up to format {FORMAT}, so upgrade ilstd"
            )
        members = [member for member in archive.namelist() if member != "header.npy"]
        arrays = {member.removesuffix(".npy"): _array(archive, member) for member in members}
        # An array that is absent may get a default, so one that was lost must be told from it.
        if lost := set(header.pop("arrays", ())) - set(arrays):
            raise ValueError(f"it has lost {min(lost)}")
        migrations.migrate(header, arrays)
        return Checkpoint(header, arrays)


def open_file(path: str | os.PathLike[str]) -> IO[bytes]:
    """Open a checkpoint that a user named."""
    try:
        return Path(path).open("rb")
    except OSError as error:
        raise InvalidInput(f"cannot read {path}: {error.strerror}") from None


@contextlib.contextmanager
def reading(name: str) -> Iterator[None]:
    """Report any sign of malformed data as `Damaged`."""
    try:
        yield
    except _MALFORMED as error:
        raise Damaged(f"{name} is damaged, or is not a checkpoint: {error!r}") from None


@contextlib.contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[IO[bytes]]:
    """Write a file aside, sync it and rename it, so that `path` is never seen half written."""
    target = Path(path)
    partial = target.parent / f".{uuid.uuid4().hex}{PARTIAL_SUFFIX}"
    try:
        with partial.open("xb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(target)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(target)) from None
    finally:
        partial.unlink(missing_ok=True)
    sync_directory(target.parent)


def sync_directory(directory: Path) -> None:
    """Make the names in `directory` survive a power loss."""
    try:
        descriptor = os.open(directory, os.O_RDONLY)
    except PermissionError:
        # It may be entered but not listed. If this process can have changed it, sync everything.
        if os.access(directory, os.W_OK) and hasattr(os, "sync"):
            os.sync()
        return
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def _array(archive: zipfile.ZipFile, member: str) -> NDArray[Any]:
    if archive.getinfo(member).compress_type != zipfile.ZIP_STORED:
        raise ValueError(f"{member} is compressed")
    data = archive.read(member)
    stream = io.BytesIO(data)
    npy.read_magic(stream)
    shape, fortran_order, dtype = npy.read_array_header_1_0(stream)
    flat = np.frombuffer(data, dtype, offset=stream.tell())
    return flat.reshape(shape, order="F" if fortran_order else "C")
