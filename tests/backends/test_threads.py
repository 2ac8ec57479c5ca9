import threading
import time

import pytest

from gpuclust.host.threads import parallel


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
