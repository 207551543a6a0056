"""Keeps bytes between processes, in one checksummed file for each key.

Whatever goes wrong with the directory or a file is a miss. The bytes are machine code, so they are taken only
from where nobody but this user can write.
"""

import hashlib
import io
import marshal
import os
import re
import stat
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import lru_cache
from pathlib import Path
from typing import Any, BinaryIO, cast

import numpy as np

from tracejit import settings

_PACKAGE = os.path.dirname(os.path.dirname(__file__))
# These only make the HLO, which a program's key holds anyway.
_FRONT_END = ("rules", "tracing")
_CHECKSUM_BYTES = 32
_BLOCK_BYTES = 4096  # the least that a file takes on disk
# Entries, and what a killed writer left. Nothing else in the directory is ever removed.
_OUR_FILE = re.compile(r"[0-9a-f]{64}\.tracejit(\.[0-9a-f]+)?")
# A sweep frees this share of the limit, so the next is due only once that much has been written.
_HEADROOM = 1 / 8

# For each directory and limit, the bytes that this process may write before it sweeps again.
_allowances: dict[tuple[str, int], float] = {}


def _source_digest() -> bytes | None:
    """None if there is no source to read, as in a zipped or frozen application."""
    digest, found = hashlib.sha256(), False
    try:
        for folder, folders, names in os.walk(_PACKAGE):
            folders[:] = sorted(set(folders) - {"__pycache__", *(_FRONT_END if folder == _PACKAGE else ())})
            for name in sorted(name for name in names if name.endswith(".py")):
                with io.FileIO(os.path.join(folder, name)) as file:
                    digest.update(name.encode() + b"\0" + file.read() + b"\0")
                found = True
    except OSError:
        return None
    return digest.digest() if found else None


_SOURCE = _source_digest()


@lru_cache(maxsize=1)
def _source_is_unchanged(loaded_modules: int) -> bool:
    """The compiler is imported late, and by then tracejit may have been upgraded."""
    return _source_digest() == _SOURCE


def key(*parts: Any) -> str:
    """A hash of the parts, and of tracejit's source and options, and of Python's and NumPy's versions.

    Parts are strings, bytes, numbers, None, and tuples and lists of those.
    """
    salt = _SOURCE, settings.options(), sys.version, sys.abiflags, np.__version__
    # Later versions of the format also record which objects are shared.
    return hashlib.sha256(marshal.dumps((salt, parts), 2)).hexdigest()


def fetch(key: str, make: Callable[[], bytes]) -> bytes:
    """The bytes kept under `key`, or else those from `make`, which are then kept."""
    data = read(key)
    if data is None:
        write(key, data := make())
    return data


def _is_on() -> bool:
    return _SOURCE is not None and settings.cache_bytes() > 0


def read(key: str) -> bytes | None:
    if not _is_on():
        return None
    with suppress(OSError), _private_directory() as directory, _open(directory, _name(key), "rb") as file:
        status = os.fstat(file.fileno())
        if _is_private(status) and stat.S_ISREG(status.st_mode) and status.st_size <= settings.cache_bytes():
            checksum, data = file.read(_CHECKSUM_BYTES), file.read()
            if checksum == _checksum(key, data):
                with suppress(OSError):
                    os.utime(file.fileno())  # a sweep spares what was used last
                return data
    return None


def write(key: str, data: bytes) -> None:
    """Replaces an entry atomically. One that would crowd out the others is not kept."""
    path, limit, nbytes = settings.cache_directory(), settings.cache_bytes(), _CHECKSUM_BYTES + len(data)
    if not _is_on() or _on_disk(nbytes) > limit * _HEADROOM or not _source_is_unchanged(len(sys.modules)):
        return
    with suppress(OSError):
        os.makedirs(path, mode=0o700, exist_ok=True)
        with _private_directory() as directory:
            allowance = _allowances.get((path, limit), 0)
            if allowance < _on_disk(nbytes):
                _sweep(directory, limit * (1 - _HEADROOM))
                allowance = limit * _HEADROOM
            _allowances[path, limit] = allowance - _on_disk(nbytes)
            _replace(directory, _name(key), _checksum(key, data) + data)


def files() -> list[Path]:
    """The cache's own files in its directory."""
    return [path for path in Path(settings.cache_directory()).glob("*") if _OUR_FILE.fullmatch(path.name)]


def _name(key: str) -> str:
    return f"{key}.tracejit"


def _checksum(key: str, data: bytes) -> bytes:
    return hashlib.sha256(key.encode() + data).digest()


def _on_disk(nbytes: int) -> int:
    return nbytes + -nbytes % _BLOCK_BYTES


def _is_private(status: os.stat_result) -> bool:
    return status.st_uid == os.geteuid() and not status.st_mode & (stat.S_IWGRP | stat.S_IWOTH)


@contextmanager
def _private_directory() -> Iterator[int]:
    """Files are reached through this descriptor, so the directory cannot be swapped once it is checked."""
    directory = os.open(settings.cache_directory(), os.O_RDONLY | os.O_DIRECTORY)
    try:
        if not _is_private(os.fstat(directory)):
            raise PermissionError("other users can write to the cache directory")
        yield directory
    finally:
        os.close(directory)


def _open(directory: int, name: str, mode: str) -> BinaryIO:
    def opener(name: str, flags: int) -> int:
        return os.open(name, flags | os.O_NOFOLLOW | os.O_NONBLOCK, 0o600, dir_fd=directory)

    return cast(BinaryIO, io.open(name, mode, opener=opener))  # noqa: UP020 (tests mock the builtin)


def _replace(directory: int, name: str, contents: bytes) -> None:
    """There is no fsync: a file that a power cut leaves incomplete fails its checksum."""
    draft = f"{name}.{os.urandom(8).hex()}"
    try:
        with _open(directory, draft, "xb") as file:
            file.write(contents)
        os.replace(draft, name, src_dir_fd=directory, dst_dir_fd=directory)
    except BaseException:
        with suppress(OSError):
            os.unlink(draft, dir_fd=directory)
        raise


def _sweep(directory: int, limit: float) -> None:
    """Removes the files that were used longest ago, until the rest fit. Other processes may do so too."""
    files = []
    for name in filter(_OUR_FILE.fullmatch, os.listdir(directory)):
        with suppress(OSError):
            status = os.stat(name, dir_fd=directory, follow_symlinks=False)
            files.append((status.st_mtime_ns, _on_disk(status.st_size), name))
    for _, nbytes, name in sorted(files, reverse=True):
        limit -= nbytes
        if limit < 0:
            with suppress(OSError):
                os.unlink(name, dir_fd=directory)
