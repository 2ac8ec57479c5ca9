"""Writing a file whole or not at all."""

import contextlib
import errno
import os
import platform
import re
import secrets
import shutil
import time
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import IO

import psutil

ABANDONED_AFTER = 24 * 3600  # seconds without a write, for a draft whose writer we cannot see
_HOST = f"{zlib.crc32(platform.node().encode()):08x}"
_DRAFT = re.compile(r"\..*\.gpuclust-([0-9a-f]{8})-(\d{1,9})-[0-9a-f]{8}\.tmp")


@contextlib.contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[IO[bytes]]:
    """A stream whose contents take the place of `path` once the block ends without an error."""
    if os.path.exists(path) and not os.path.isfile(path):  # a device or a pipe must stay one
        with _naming(path), open(path, "wb") as stream:
            yield stream
        return
    target = Path(path).resolve()
    if not target.parent.is_dir():
        raise FileNotFoundError(f"cannot write {path}: there is no folder {target.parent}")
    if target.exists() and not os.access(target, os.W_OK):  # a rename would not ask
        raise PermissionError(f"cannot write {path}: it is write-protected")
    _remove_stale_drafts(target.parent)
    writer = f"{_HOST}-{os.getpid()}-{secrets.token_hex(4)}"
    draft = target.with_name(f".{target.name[:40]}.gpuclust-{writer}.tmp")
    try:
        with _naming(path), draft.open("xb") as stream:
            if target.exists():
                shutil.copymode(target, draft)
            yield stream
            stream.flush()
            os.fsync(stream.fileno())
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)


@contextlib.contextmanager
def _naming(path: str | os.PathLike[str]) -> Iterator[None]:
    """The error of a write that finds no room names no file by itself."""
    try:
        yield
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            error.filename = os.fspath(path)
        raise


def _remove_stale_drafts(folder: Path) -> None:
    """Delete what killed runs left in `folder`. A draft's name gives its host and process."""
    for draft in folder.glob(".*.gpuclust-*.tmp"):
        if writer := _DRAFT.fullmatch(draft.name):
            with contextlib.suppress(OSError):  # another user's, or already gone
                killed = writer[1] == _HOST and not psutil.pid_exists(int(writer[2]))
                if killed or time.time() - draft.stat().st_mtime > ABANDONED_AFTER:
                    draft.unlink()
