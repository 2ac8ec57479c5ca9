import io
import json
import sys
from typing import NamedTuple

import pytest

from gpuclust.cli.main import main
from tests.tables.samples import shops


class Outcome(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def json(self):
        assert self.status == 0, self.err
        return json.loads(self.out)


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    """Runs a command line in a folder that holds ``shops.csv``."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("GPUCLUST_TRACEBACK", raising=False)
    shops().to_csv("shops.csv", index=False)

    def run(line, stdin=b""):
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(stdin)))
        with pytest.raises(SystemExit) as stop:
            main(line.split())
        return Outcome(stop.value.code, *capsys.readouterr())

    return run
