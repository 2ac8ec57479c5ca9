"""Which ``.npy`` or Parquet files a path, folder or glob stands for."""

import glob
import os
from collections.abc import Sequence
from pathlib import Path

import pyarrow as pa

from gpuclust.host.text import natural_order
from gpuclust.rows.parquet import ParquetTable, naming_damage

AnyPath = str | os.PathLike[str]
Source = AnyPath | Sequence[AnyPath]
PARQUET = (".parquet", ".pq")


def is_npy(path: Path) -> bool:
    return path.suffix.lower() == ".npy"


def is_data_file(path: Path) -> bool:
    """Whether it is ``.npy`` or Parquet. Hive and others write Parquet under any name."""
    if is_npy(path) or path.suffix.lower() in PARQUET:
        return True
    if not path.is_file():  # looking into a pipe would use it up
        return False
    with path.open("rb") as file:
        return file.read(5) == b"PAR1\x15"  # the mark, and the start of a page's header


def matches(source: AnyPath) -> list[Path]:
    """The files that one path, folder or glob stands for. Numbers in names sort by value."""
    path = Path(source).expanduser()
    if path.exists() and not path.is_dir():
        return [path]
    found = set()
    for match in [path] if path.is_dir() else map(Path, glob.glob(str(path), recursive=True)):
        if not match.is_dir():
            found.add(match)
        elif match == path or match.suffix.lower() in PARQUET:  # as Spark names its folders
            found.update(_in_folder(match))
    return sorted(found, key=lambda path: (natural_order(path.absolute().as_posix()), path))


def _in_folder(folder: Path) -> list[Path]:
    """The data files that Arrow finds in a folder, each once however many links lead to it."""
    import pyarrow.dataset

    listing = pyarrow.dataset.dataset(folder.absolute(), pa.schema([]), "parquet").files
    deepest_first = sorted(map(Path, listing), key=lambda path: -len(path.parts))
    distinct = {(path.parent.resolve(), path.name): path for path in deepest_first}
    broken_links = [path for path in folder.rglob("[!._]*") if not path.exists()]
    return list(filter(is_data_file, [*distinct.values(), *broken_links]))


def find_files(source: Source) -> list[Path]:
    """Files of one kind, from a path, folder or glob, or from a list of those."""
    paths = []
    for each in [source] if isinstance(source, str | os.PathLike) else source:
        if not (found := matches(each)):
            raise FileNotFoundError(f"there is no .npy or Parquet file at {each}")
        paths += [path.absolute() for path in found]
    if not paths:
        raise ValueError("the list of files is empty")
    for path in paths:
        if not is_data_file(path):
            raise ValueError(
                f"{path} is neither a .npy nor a Parquet file; load it with gpuclust.tables"
            )
        if is_npy(path) != is_npy(paths[0]):
            raise ValueError(
                f"{paths[0]} and {path} are of different kinds; choose one with a glob"
            )
    return paths


def parquet_tables(paths: list[Path]) -> list[ParquetTable]:
    """Open Parquet files, with a column for each Hive folder, such as ``year=2024``, above them."""
    if not any("=" in str(path.parent) for path in paths):
        return [ParquetTable(path, {}) for path in paths]
    import pyarrow.dataset as ds
    from pyarrow.fs import LocalFileSystem

    names = [path.as_posix() for path in paths]
    options = ds.FileSystemFactoryOptions(partitioning=ds.HivePartitioning.discover())
    with naming_damage(paths[0]):
        found = ds.FileSystemDatasetFactory(
            LocalFileSystem(), names, ds.ParquetFileFormat(), options
        )
        schema = found.inspect_schemas()[-1]
    keys = (ds.get_partition_keys(ds.HivePartitioning(schema).parse(name)) for name in names)
    return [
        ParquetTable(path, {f.name: pa.scalar(values.get(f.name), f.type) for f in schema})
        for path, values in zip(paths, keys, strict=True)
    ]
