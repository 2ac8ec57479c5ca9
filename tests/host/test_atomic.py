import os
import subprocess
import sys

from gpuclust.host.atomic import replacing

KILLED = """
import os, sys
from gpuclust.host.atomic import replacing
with replacing(sys.argv[1]) as stream:
    stream.write(b"half")
    os._exit(1)
"""


def test_a_write_clears_the_draft_of_a_killed_run_and_nothing_else(tmp_path):
    (tmp_path / "model").write_bytes(b"old")
    (tmp_path / ".notes.gpuclust-mine.tmp").touch()
    subprocess.run([sys.executable, "-c", KILLED, tmp_path / "model"])
    assert len(os.listdir(tmp_path)) == 3
    assert (tmp_path / "model").read_bytes() == b"old"
    with replacing(tmp_path / "labels") as running, replacing(tmp_path / "model") as stream:
        running.write(b"0"), stream.write(b"new")
    assert sorted(os.listdir(tmp_path)) == [".notes.gpuclust-mine.tmp", "labels", "model"]
    assert (tmp_path / "model").read_bytes() == b"new"
