"""`save` and `load`. A model file is a zip archive of ``model.json`` and ``.npy`` arrays."""

import functools
import io
import json
import os
import zipfile
import zlib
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

_DAMAGE = (
    *(zipfile.BadZipFile, zlib.error, EOFError, ImportError, LookupError),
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


def load(path: str | os.PathLike[str]) -> Any:
    """Read what `save` or ``--model`` wrote. It needs no GPU, and runs no code from the file.

    Raises a `ValueError` if the file is damaged, or is of a newer format.
    """
    with open(path, "rb") as stream:
        try:
            archive = zipfile.ZipFile(stream)
            content = json.loads(archive.read("model.json"))
            if content["format"] != FORMAT:
                raise ValueError("it is of another format")
            if content["version"] <= VERSION:
                array = functools.cache(lambda number: _array(archive, number))
                model = decode(content["model"], array, content["version"])
                if not _is_model(model):
                    raise ValueError("it holds no model")
                return model
        except (*_DAMAGE, OSError) as error:
            raise ValueError(f"{path} is damaged, or is no gpuclust model: {error}") from error
    raise ValueError(
        f"{path} has format version {content['version']}, from gpuclust "
        f"{content.get('written_by')}, but this gpuclust reads up to {VERSION}; upgrade it"
    )


def _array(archive: zipfile.ZipFile, number: int) -> np.ndarray:
    # Reading the entry whole verifies its checksum before its header is believed.
    return np.lib.format.read_array(io.BytesIO(archive.read(f"{number}.npy")), allow_pickle=False)
