"""The files that a command writes: checked before the work, and replaced only when complete."""

import contextlib
import os
import sys
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import IO

import gpuclust
from gpuclust.cli.terminal import open_console
from gpuclust.host.atomic import replacing
from gpuclust.tables import Clustering

#: A report, model or checkpoint under such a name is a slip, which could replace someone's data.
OTHER_FORMATS = (".csv", ".tsv", ".xlsx", ".parquet", ".npy", ".pdf")


def check_paths(inputs: Sequence[str | Path], **outputs: str | os.PathLike[str] | None) -> None:
    """Refuse outputs, given by their options' names, that would fail or overwrite another file."""
    taken = [("the input", Path(path)) for path in inputs if str(path) != "-"]
    for key, name in outputs.items():
        option = f"--{key}"
        if name is None or (option == "--out" and name == "-"):
            continue
        path = Path(name)
        if str(name) == "-" or path.is_dir() or str(name).endswith(("/", os.sep)):
            raise ValueError(f"{option} needs the name of a file, not {str(name)!r}")
        if path.exists() and not path.is_file():  # such as /dev/null
            continue
        for owner, other in taken:
            if _same_file(path, other):
                raise ValueError(f"{option} {name} would overwrite {owner}; choose another name")
        if "-" in inputs and _is_standard_input(path):
            raise ValueError(f"{option} {name} would overwrite the input; choose another name")
        if option != "--out" and path.name.lower().endswith(OTHER_FORMATS):
            raise ValueError(f"{option} does not write {path.suffix} files; choose another name")
        _check_writable(option, path)
        taken.append((f"the file of {option}", path))


def _same_file(first: Path, second: Path) -> bool:
    if first.exists() and second.exists():
        return first.samefile(second)
    return os.path.normcase(first.resolve()) == os.path.normcase(second.resolve())


def _is_standard_input(path: Path) -> bool:
    try:
        return os.path.samestat(path.stat(), os.fstat(sys.stdin.fileno()))
    except OSError:
        return False


def _check_writable(option: str, path: Path) -> None:
    folder = path.resolve().parent
    if not folder.is_dir():
        raise ValueError(f"{option} {path}: there is no folder {folder}")
    if path.exists() and not os.access(path, os.W_OK):
        raise ValueError(f"{option} {path}: the file is read-only")
    try:
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        raise ValueError(f"{option} {path}: cannot write in {folder} ({error.strerror})") from None


@contextlib.contextmanager
def labels_stream(out: str) -> Iterator[IO[bytes]]:
    if out != "-":
        with replacing(out) as stream:
            yield stream
        return
    sys.stdout.flush()
    yield sys.stdout.buffer
    sys.stdout.buffer.flush()


def write_report(result: Clustering, path: Path) -> None:
    with open_console(stderr=True).status("Drawing the report"):
        page = gpuclust.report.render(result)
    with replacing(path) as stream:
        stream.write(page.encode(errors="replace"))
