"""``gpuclust rename``: replace the names of a saved model's clusters."""

import re
from collections.abc import Sequence
from pathlib import Path

from gpuclust.cli.terminal import open_console, printable
from gpuclust.storage.files import load, save
from gpuclust.tables import TableModel


def run(path: Path, items: Sequence[str] | None) -> None:
    names, model = parse_names(items), load(path)
    if not isinstance(model, TableModel):
        raise ValueError(f"{path} holds a bare estimator; only gpuclust cluster --model has names")
    if names:
        model.rename(names)
        save(model, path)
    console = open_console()
    for number, name in enumerate(model.cluster_names):
        console.print(printable(f"{number}={name}"), soft_wrap=True)


def parse_names(items: Sequence[str] | None) -> dict[int, str]:
    """``["0=Regulars"]`` gives ``{0: "Regulars"}``."""
    names = {}
    for item in items or ():
        if not (found := re.fullmatch(r"\s*([0-9]+)\s*=\s*(\S.*?)\s*", item)):
            raise ValueError(
                f"give a cluster's name as NUMBER=NAME, such as 0=Regulars, not {item!r}"
            )
        names[int(found[1])] = found[2]
    return names
