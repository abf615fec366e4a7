"""A folder or an object store, through fsspec."""

import contextlib
import functools
import os
import re
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any
from urllib.parse import quote, unquote

from ilstd_core.errors import Error, InvalidInput, NotFound, StorageFailed
from ilstd_core.stored import checkpoint
from ilstd_server.storage.directory import make_directory

# The part size of uploads. Larger parts take fewer requests and more memory. S3 allows 10,000.
_BLOCK_BYTES = 8 * 2**20
# These have buckets and no folders. They take their keys from the environment.
_OBJECT_STORES = {"s3", "s3a", "gs", "gcs", "az", "abfs"}
# How a URL begins, mistyped or not.
_SCHEME = re.compile(r"\s*[A-Za-z][\w+.-]*(?:::\w+)*(?::+/*|//(?=.*@))")
# After that: a user and password, even with a slash in it; keys in place of a host; and a query.
_KEYS = re.compile(r"^(?:[^/@]*:.*|[^/]*)@|^[^/]*:(?!\d*(?:/|$))[^/]*|\?.*", re.DOTALL)


class Store:
    """Paths are relative to the URL. Making one checks the URL, and does not contact the store.

    Reading a missing file raises `NotFound`, and any other failure `StorageFailed`.
    """

    def __init__(self, url: str) -> None:
        import fsspec  # noqa: PLC0415 - it is an optional dependency.

        self._url, self._fsspec = url, fsspec
        scheme = found[0] if (found := _SCHEME.match(url)) else ""
        rest = url.removeprefix(scheme) if scheme else ""
        self._keys: list[str] = _KEYS.findall(rest)
        self.name = scheme + _KEYS.sub("", rest) or url
        """The URL without any credentials, for messages."""
        if not url:
            raise InvalidInput("the store's URL is empty")
        if scheme and not scheme.endswith(("://", ":///")):
            raise InvalidInput(
                f"{self.name} is no URL: write two slashes, as in s3://bucket/path, "
                "or begin a folder's name with ./"
            )
        protocol, path = fsspec.core.split_protocol(url)
        self._has_buckets = protocol in _OBJECT_STORES
        if self._has_buckets and not path.partition("/")[0]:
            raise InvalidInput(f"{self.name} names no bucket: write it as in s3://bucket/path")
        # Links are not resolved, since a network mount that hangs must not hold up a start.
        folder = os.path.normpath(Path(path).expanduser().absolute())
        self.folder = Path(folder) if protocol in (None, "file", "local") else None
        """Where the store is, if it is on this machine."""
        try:
            fsspec.get_filesystem_class(protocol)
        except (ImportError, ValueError) as error:
            raise InvalidInput(f"cannot use {self.name}: {error}") from None

    def check(self) -> None:
        """Raise unless the store is there, or lacks only the last part of its path.

        Otherwise a mistyped bucket or an absent mount would pass for a store with no backups.
        """
        if self.sizes(""):
            return
        try:
            with self._using("") as (system, path):
                root = path.rstrip("/")
                outer = root.partition("/")[0] if self._has_buckets else root.rpartition("/")[0]
                # A link that leads nowhere stands for a mount that is absent.
                system.ls(path if self.folder and self.folder.is_symlink() else outer or "/")
        except NotFound:
            what = "its bucket" if self._has_buckets else "the folder that it is in"
            raise StorageFailed(
                f"there is no store at {self.name}, as {what} does not exist: "
                "correct the name, or make or mount it"
            ) from None
        except StorageFailed:
            pass  # Keys for one path may not look outside it.

    def folders(self) -> list[Path]:
        """If it is on this machine, those that exist of its folder and that folder's parent."""
        both = (self.folder, self.folder.parent) if self.folder else ()
        return [folder for folder in both if folder.exists()]

    def sizes(self, folder: str) -> dict[str, int]:
        """The size of everything in a folder, by name. A missing folder is empty."""
        with contextlib.suppress(NotFound), self._using(folder) as (system, path):
            system.invalidate_cache()
            found = system.ls(path, detail=True)
            return {each["name"].rstrip("/").rpartition("/")[2]: each["size"] for each in found}
        return {}

    @contextlib.contextmanager
    def reading(self, name: str) -> Iterator[IO[bytes]]:
        """Open a stored file."""
        with self._using(name) as (system, path), system.open(path, "rb") as source:
            yield source

    def put(self, name: str, source: IO[bytes]) -> None:
        """Store all of `source`, durably."""
        source.seek(0)
        with self._using(name, missing=StorageFailed) as (system, path):
            if self.folder:  # fsspec would not sync it.
                self.folder.parent.stat()  # Only the last part of the store's own path is made.
                make_directory(Path(path).parent)
                writing = checkpoint.replacing(path)
            else:
                if not self._has_buckets:  # It would create one.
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
        if self._has_buckets and re.search(r"://[^/]*:.*@|\?", self._url):
            raise ValueError("it takes its keys from the environment, and none in the URL")
        system, root = self._fsspec.core.url_to_fs(self._url)
        return system, root.rstrip("/")

    @contextlib.contextmanager
    def _using(self, name: str, missing: type[Error] = NotFound) -> Iterator[tuple[Any, str]]:
        try:
            system, root = self._connected
            yield system, f"{root}/{name}"
        except Exception as error:  # Each store's library has errors of its own.
            kind = missing if isinstance(error, FileNotFoundError) else StorageFailed
            # The endpoint's URL, which is in the environment, may hold keys too.
            cause = re.sub(r"(?<=://)\S*@", "", f"{type(error).__name__}: {error}")
            for secret in sorted(self._secrets(), key=len, reverse=True):
                cause = cause.replace(secret, "***")
            raise kind(f"cannot use {self.name.rstrip('/')}/{name}: {cause}") from None

    def _secrets(self) -> set[str]:
        """Each part of the URL's credentials, as written and as a driver may repeat it."""
        parts = [*self._keys, *re.findall("[^:/@&=?#]{3,}", "&".join(self._keys))]
        return {form for part in parts for form in (part, unquote(part), quote(part))}
