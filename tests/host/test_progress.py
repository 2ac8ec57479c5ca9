import io
import sys
import types

import pytest

from gpuclust.host import progress
from gpuclust.host.progress import Progress, report, steps
from gpuclust.host.threads import parallel


class Terminal(io.StringIO):
    def isatty(self):
        return True


def closed():
    stream = io.StringIO()
    stream.close()
    return stream


@pytest.mark.parametrize("verbose", [False, True])
@pytest.mark.parametrize("stream", [None, types.SimpleNamespace(write=len), closed()])
def test_any_stream_may_stand_in_for_standard_error(monkeypatch, stream, verbose):
    monkeypatch.setattr(sys, "stderr", stream)
    with Progress(verbose):
        assert list(steps(range(3), "counting")) == [0, 1, 2]


@pytest.mark.parametrize(
    ("kind", "late"), [(Terminal, True), (Terminal, False), (io.StringIO, True)]
)
def test_a_deep_loop_shows_only_on_a_terminal_and_after_a_while(monkeypatch, kind, late):
    monkeypatch.setattr(sys, "stderr", kind())
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    monkeypatch.setattr(progress, "PATIENCE", 0 if late else 60)
    with Progress(), Progress():
        parallel(list, 1000, 10**6, stage="searching")
    assert ("searching" in sys.stderr.getvalue()) == (late and kind is Terminal)


def test_an_inner_job_yields_to_an_outer_one_that_reports(capsys):
    with Progress(verbose=True):
        report("trying k", 1, 4)
        with Progress():
            report("iterating", 7, 300)
    shown = capsys.readouterr().err
    assert "trying k" in shown
    assert "iterating" not in shown
