import os
import subprocess
import sys
import threading
import time

import pytest
from threadpoolctl import threadpool_limits

from gpuclust.host.threads import limited, parallel, thread_count


@pytest.mark.parametrize("threads", ["1", "3"])
@pytest.mark.parametrize("n", [1, 1000, 100_003])
def test_chunks_cover_every_item_once(monkeypatch, threads, n):
    monkeypatch.setenv("OMP_NUM_THREADS", threads)
    chunks = sorted(chunk for drawn in parallel(list, n, 5000) for chunk in drawn)
    assert [0] + [stop for _, stop in chunks] == [start for start, _ in chunks] + [n]


def test_an_interrupt_waits_for_the_other_workers(monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "2")
    started, finished, caller = threading.Event(), threading.Event(), threading.current_thread()

    def worker(chunks):
        if threading.current_thread() is caller:
            started.wait(10)
            raise KeyboardInterrupt
        started.set()
        time.sleep(0.05)
        finished.set()

    with pytest.raises(KeyboardInterrupt):
        parallel(worker, 10_000, 10_000)
    assert finished.is_set()


def threads_at_work():
    return set(parallel(lambda chunks: (list(chunks), threading.get_ident())[1], 10**6, 10**4))


@pytest.mark.parametrize("api", [None, "openmp"])
def test_threadpool_limits_limit_our_threads_and_then_let_go(monkeypatch, api):
    monkeypatch.setenv("OMP_NUM_THREADS", "4")
    with threadpool_limits(1, user_api=api):
        assert (thread_count(), threads_at_work()) == (1, {threading.get_ident()})
    monkeypatch.setenv("OMP_NUM_THREADS", "3")
    assert thread_count() == 3


def test_a_limit_on_blas_alone_leaves_our_threads(monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "4")
    with threadpool_limits(1, user_api="blas"):
        assert thread_count() == 4


def test_a_limit_holds_for_names_that_load_inside_its_block():
    script = """
import numpy, gpuclust, threadpoolctl
with threadpoolctl.threadpool_limits(1):
    from gpuclust.host.threads import thread_count
    print(thread_count())
"""
    environment = os.environ | {"OMP_NUM_THREADS": "4"}
    assert subprocess.check_output([sys.executable, "-c", script], env=environment).strip() == b"1"


@pytest.mark.parametrize(
    ("n_jobs", "count"), [(None, 4), (2, 2), (9, 4), (-1, 4), (-2, 3), (-9, 1)]
)
def test_n_jobs_counts_as_in_joblib(monkeypatch, n_jobs, count):
    monkeypatch.setenv("OMP_NUM_THREADS", "4")
    with limited(n_jobs), limited(None):
        assert thread_count() == count
    assert thread_count() == 4


@pytest.mark.parametrize("n_jobs", [0, 1.5, "2"])
def test_n_jobs_must_be_a_count(n_jobs):
    with pytest.raises(ValueError, match="n_jobs must be"), limited(n_jobs):
        pass
