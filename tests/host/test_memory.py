"""Limits on memory at any level of cgroups, and mapped pages that leave the resident memory."""

import sys

import numpy as np
import psutil
import pytest

from gpuclust.host import memory, workspace

NESTED = {
    "a Slurm job above its step": {
        "proc/self/cgroup": "0::/slurm/job_7/step_0\n",
        "sys/fs/cgroup/slurm/job_7/step_0/memory.max": "max\n",
        "sys/fs/cgroup/slurm/job_7/memory.max": "9000000\n",
        "sys/fs/cgroup/slurm/job_7/memory.stat": "anon 2000000\nfile 6000000\n",
        "sys/fs/cgroup/slurm/memory.max": "90000000000\n",
        "sys/fs/cgroup/slurm/job_8/memory.max": "1000000\n",
    },
    "systemd's MemoryHigh": {
        "proc/self/cgroup": "0::/system.slice/a:b.service\n",
        "sys/fs/cgroup/system.slice/a:b.service/memory.max": "max\n",
        "sys/fs/cgroup/system.slice/a:b.service/memory.high": "8000000\n",
        "sys/fs/cgroup/system.slice/a:b.service/memory.stat": "anon 1000000\n",
    },
    "version 1, in a container that sees only its own group": {
        "proc/self/cgroup": "5:cpu,cpuacct:/docker/1\n4:memory:/docker/1\n0::/\n",
        "sys/fs/cgroup/memory/memory.limit_in_bytes": "10000000\n",
        "sys/fs/cgroup/memory/memory.stat": "rss 5\ntotal_rss 3000000\n",
    },
}


@pytest.mark.parametrize("name", NESTED)
def test_the_tightest_cgroup_around_the_process_counts(tmp_path, name):
    assert memory.free_memory(tmp_path) > 10**7
    for path, text in NESTED[name].items():
        if ":" in path and sys.platform == "win32":
            pytest.skip("Windows has no such file names")
        (tmp_path / path).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / path).write_text(text)
    assert memory.free_memory(tmp_path) == 7_000_000


@pytest.mark.skipif(sys.platform != "linux", reason="counts Linux's resident pages")
def test_dropped_pages_leave_the_resident_memory_and_keep_their_values():
    with workspace.Workspace(0).active():
        spilled = workspace.zeros(2**22, np.float64)
    spilled[:] = np.arange(2**22)
    before = psutil.Process().memory_info().rss
    memory.drop_mapped_pages()
    assert psutil.Process().memory_info().rss < before - spilled.nbytes / 2
    assert (spilled == np.arange(2**22)).all()
