"""A folder or an object store, through fsspec."""

import contextlib
import functools
import os
import re
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

from ilstd_core.errors import Error, InvalidInput, NotFound, StorageFailed
from ilstd_core.stored import checkpoint
from ilstd_server.storage.directory import make_directory

# The part size of uploads. Larger parts take fewer requests and more memory. S3 allows 10,000.
_BLOCK_BYTES = 8 * 2**20


class Store:
    """Paths are relative to the URL. Making one checks the URL, and does not contact the store.

    Getting a missing file raises `NotFound`, and any other failure `StorageFailed`.
    """

    def __init__(self, url: str) -> None:
        import fsspec  # noqa: PLC0415 - it is an optional dependency.

        self._url, self._fsspec = url, fsspec
        self.name = re.sub(r"(?<=://)[^/]*@|\?.*", "", url) if "://" in url else url
        """The URL without any credentials, for messages."""
        protocol, path = fsspec.core.split_protocol(url)
        # Links are not resolved, since a network mount that hangs must not hold up a start.
        folder = os.path.normpath(Path(path).expanduser().absolute())
        self.folder = Path(folder) if protocol in (None, "file") else None
        """Where the store is, if it is on this machine."""
        try:
            fsspec.get_filesystem_class(protocol)
        except (ImportError, ValueError) as error:
            raise InvalidInput(f"cannot use {self.name}: {error}") from None

    def sizes(self, folder: str) -> dict[str, int]:
        """The size of everything in a folder, by name. A missing folder is empty."""
        with contextlib.suppress(NotFound), self._using(folder) as (system, path):
            system.invalidate_cache()
            found = system.ls(path, detail=True)
            return {each["name"].rstrip("/").rpartition("/")[2]: each["size"] for each in found}
        return {}

    def get(self, name: str, target: IO[bytes]) -> None:
        """Copy a stored file into `target`."""
        with self._using(name) as (system, path), system.open(path, "rb") as source:
            shutil.copyfileobj(source, target, _BLOCK_BYTES)

    def put(self, name: str, source: IO[bytes]) -> None:
        """Store all of `source`, durably."""
        source.seek(0)
        with self._using(name, missing=StorageFailed) as (system, path):
            if self.folder:  # fsspec would not sync it.
                make_directory(Path(path).parent)
                writing = checkpoint.replacing(path)
            else:
                # Keys for one path of a bucket may not look at the bucket itself.
                with contextlib.suppress(PermissionError):
                    system.makedirs(path.rpartition("/")[0], exist_ok=True)
                writing = system.open(path, "wb", block_size=_BLOCK_BYTES)
            with writing as target:
                shutil.copyfileobj(source, target)

    def remove(self, name: str) -> None:
        """Remove a file, if it is there."""
        with contextlib.suppress(NotFound), self._using(name) as (system, path):
            system.rm_file(path)

    @functools.cached_property
    def _connected(self) -> tuple[Any, str]:
        if self.folder:
            return self._fsspec.filesystem("file"), str(self.folder)
        system, root = self._fsspec.core.url_to_fs(self._url)
        return system, root.rstrip("/")

    @contextlib.contextmanager
    def _using(self, name: str, missing: type[Error] = NotFound) -> Iterator[tuple[Any, str]]:
        try:
            system, root = self._connected
            yield system, f"{root}/{name}"
        except Exception as error:  # Each store's library has errors of its own.
            kind = missing if isinstance(error, FileNotFoundError) else StorageFailed
            cause = f"{type(error).__name__}: {error}"
            raise kind(f"cannot use {self.name.rstrip('/')}/{name}: {cause}") from None
