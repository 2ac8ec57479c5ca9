"""`save` and `load`. A model file is a zip archive of ``model.json`` and ``.npy`` arrays."""

import contextlib
import functools
import io
import json
import math
import os
import zipfile
import zlib
from collections.abc import Iterator
from typing import Any

import numpy as np
from sklearn.utils.validation import check_is_fitted

import gpuclust
from gpuclust.estimator import Estimator
from gpuclust.host.atomic import replacing
from gpuclust.storage.names import name_of
from gpuclust.storage.values import Encoder, decode
from gpuclust.storage.versions import VERSION

FORMAT = "gpuclust model"
#: By default a file may unpack to this much more than its own size.
SPARE_BYTES = 2**26

_DAMAGE = (
    *(zipfile.BadZipFile, zlib.error, EOFError, LookupError, OSError),
    *(AttributeError, OverflowError, RuntimeError, TypeError, ValueError),
)


def save(model: object, path: str | os.PathLike[str]) -> None:
    """Write a fitted estimator, or the `model` of a table's clusters, to one file.

    The file holds arrays and JSON, and no pickle. It replaces `path` only once it is complete.

    Examples
    --------
    >>> import tempfile
    >>> model = gpuclust.KMeans(2, init=[[0], [9]]).fit([[0], [2], [10], [12]])
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     save(model, f"{folder}/two.gpuclust")
    ...     load(f"{folder}/two.gpuclust").predict([[1], [11]])
    array([0, 1], dtype=int32)
    """
    model = getattr(model, "model", model)  # a table's result stands for its model
    if not _is_model(model):
        raise TypeError(f"only gpuclust's own models can be saved, not a {type(model).__name__}")
    if isinstance(model, Estimator):
        check_is_fitted(model)
    encoder = Encoder()
    content = {"format": FORMAT, "version": VERSION, "written_by": gpuclust.__version__}
    content["model"] = encoder.encode(model, type(model).__name__)
    # Entries carry no date, so equal models give equal files.
    with replacing(path) as stream, zipfile.ZipFile(stream, "w") as archive:
        archive.writestr(zipfile.ZipInfo("model.json"), json.dumps(content, allow_nan=False))
        for number, array in enumerate(encoder.arrays):
            with archive.open(zipfile.ZipInfo(f"{number}.npy"), "w", force_zip64=True) as entry:
                np.lib.format.write_array(entry, array, allow_pickle=False)


def _is_model(model: object) -> bool:
    name = name_of(type(model))
    return name is not None and (isinstance(model, Estimator) or name == "TableModel")


def load(path: str | os.PathLike[str], *, max_bytes: int | None = None) -> Any:
    """Read what `save` or ``--model`` wrote. It needs no GPU, and runs no code from the file.

    Raises a `ValueError` if the file is damaged, is of a newer format, or would unpack to more than
    `max_bytes`: by default its own size and 64 MiB. `save` does not compress, so its files pass.
    """
    with open(path, "rb") as stream:
        with _blaming(path):
            archive = zipfile.ZipFile(stream)
        most = os.fstat(stream.fileno()).st_size + SPARE_BYTES if max_bytes is None else max_bytes
        if (size := sum(entry.file_size for entry in archive.infolist())) > most:
            raise ValueError(
                f"{path} would unpack to {size:,} bytes, past the limit of {most:,}; if you trust "
                "it, load it with a larger max_bytes and save it again"
            )
        with _blaming(path):
            content = json.loads(_read(archive, "model.json"))
            if content["format"] != FORMAT:
                raise ValueError("it is of another format")
            if content["version"] <= VERSION:
                array = functools.cache(lambda number: _array(_read(archive, f"{number}.npy")))
                model = decode(content["model"], array, content["version"])
                if not _is_model(model):
                    raise ValueError("it holds no model")
                return model
    raise ValueError(
        f"{path} has format version {content['version']}, from gpuclust "
        f"{content.get('written_by')}, but this gpuclust reads up to {VERSION}; upgrade it"
    )


@contextlib.contextmanager
def _blaming(path: str | os.PathLike[str]) -> Iterator[None]:
    try:
        yield
    except _DAMAGE as error:
        raise ValueError(f"{path} is damaged, or is no gpuclust model: {error}") from error


def _read(archive: zipfile.ZipFile, name: str) -> bytes:
    """No more than the entry's stated size, with its checksum verified."""
    entry = archive.getinfo(name)
    if entry.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        raise ValueError(f"{name} has a compression that cannot be stopped at a size")
    with archive.open(entry) as stream:
        return stream.read(entry.file_size + 1)


def _array(content: bytes) -> np.ndarray:
    """NumPy allocates what the header claims, so that is checked against the content first."""
    stream, npy = io.BytesIO(content), np.lib.format
    is_first = npy.read_magic(stream) == (1, 0)
    shape, _, dtype = (npy.read_array_header_1_0 if is_first else npy.read_array_header_2_0)(stream)
    if math.prod(shape) * max(dtype.itemsize, 1) > len(content):
        raise ValueError("an array is shorter than its header says")
    return npy.read_array(io.BytesIO(content), allow_pickle=False)
