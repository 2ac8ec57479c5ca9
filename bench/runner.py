"""Running one job: each contestant in its own process, warmed up, taking turns, under caps."""

import contextlib
import importlib
import multiprocessing
import os
import statistics
import sys
import time
import warnings
from dataclasses import dataclass, field
from multiprocessing.connection import Connection
from typing import Any

import psutil

from bench.job import Job

SLOW = 3.0  # seconds: a peer that takes this long needs no warm-up, and runs once
#: Holds Numba, OpenBLAS, NumPy and faiss to AVX2. intelex has no such setting, and keeps its own.
AVX2 = {
    "NUMBA_CPU_NAME": "haswell",
    "NUMBA_CPU_FEATURES": "+avx,+avx2,+bmi,+bmi2,+f16c,+fma,+lzcnt,+popcnt,+sse4.2,-avx512f",
    "OPENBLAS_CORETYPE": "Haswell",
    "NPY_DISABLE_CPU_FEATURES": "X86_V4 AVX512_ICL AVX512_SPR",
    "FAISS_SIMD_LEVEL": "AVX2",
}
#: Imported once, and then forked, to spare each contestant a second and a half.
PRELOADED = ["numba", "pandas", "sklearn.cluster", "sklearn.mixture"]


@dataclass
class Outcome:
    first: float | None = None  #: the warm-up, with any compilation
    times: list[float] = field(default_factory=list)
    quality: float | None = None
    peak_gb: float | None = None
    failure: str | None = None
    serial_share: float | None = None  #: of the last call's work, done while no other thread ran

    @property
    def seconds(self) -> float | None:
        return statistics.median(self.times) if self.times and not self.failure else None


def load_jobs(part: str, device: str) -> list[Job]:
    return importlib.import_module(f"bench.parts.{part}").jobs(device)


def _peak_gb() -> float:
    if sys.platform == "win32":
        return psutil.Process().memory_info().peak_wset / 1e9
    if sys.platform == "linux":  # getrusage would count the parent's peak too
        with open("/proc/self/status") as status:
            return next(int(line.split()[1]) for line in status if "VmHWM" in line) * 1024 / 1e9
    import resource

    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e9


def _wait_for_gpu() -> None:
    if torch := sys.modules.get("torch"):
        torch.cuda.synchronize()
    if cupy := sys.modules.get("cupy"):
        cupy.cuda.Device().synchronize()


def _share_blas_core() -> None:
    """faiss bundles an old OpenBLAS, which takes slow kernels on a processor new to it."""
    import numpy  # noqa: F401
    from threadpoolctl import threadpool_info

    for library in threadpool_info():
        if library["internal_api"] == "openblas":
            os.environ["OPENBLAS_CORETYPE"] = library["architecture"]


def _other_threads_time() -> float:
    return time.process_time() - time.thread_time()


def _serial_share(seconds: float, others: float) -> float | None:
    """Amdahl's share, from a call's time and the time that its other threads were busy."""
    threads = int(os.environ.get("OMP_NUM_THREADS", 1))
    if threads == 1:
        return None
    return max(seconds - others / (threads - 1), 0) / (seconds + others)


def _serve(pipe: Connection, part: str, device: str, index: int, name: str) -> None:
    warnings.simplefilter("ignore")
    _share_blas_core()
    try:
        job = load_jobs(part, device)[index]
        data, result = job.data(), None
        call = job.contestants[name](data)
        while pipe.recv() == "run":
            result, others, start = None, _other_threads_time(), time.perf_counter()
            result = call()
            if device != "cpu":
                _wait_for_gpu()
            seconds, others = time.perf_counter() - start, _other_threads_time() - others
            pipe.send(seconds)
        peak = job.peak_gb(result) if job.peak_gb else _peak_gb()
        pipe.send((peak, float(job.quality(data, result)), _serial_share(seconds, others)))
    except Exception as error:
        pipe.send(f"{type(error).__name__}: {error}"[:200])


class _Runner:
    def __init__(
        self, context: Any, arguments: tuple[str, str, int, str], seconds: float, gigabytes: float
    ) -> None:
        self.pipe, theirs = context.Pipe()
        self.process = context.Process(target=_serve, args=(theirs, *arguments))
        self.process.start()
        theirs.close()
        self.seconds, self.gigabytes, self.outcome = seconds, gigabytes, Outcome()

    def ask(self, request: str) -> object:
        deadline, watched = time.monotonic() + self.seconds, psutil.Process(self.process.pid)
        with contextlib.suppress(BrokenPipeError):  # its last words say why
            self.pipe.send(request)
        while not self.pipe.poll(0.25):
            if time.monotonic() > deadline:
                return f"over {self.seconds:g} s"
            if watched.memory_info().rss > self.gigabytes * 1e9:
                return f"over {self.gigabytes:.0f} GB"
        try:
            return self.pipe.recv()
        except (EOFError, ConnectionError):
            return "crashed"

    def run(self) -> None:
        outcome = self.outcome
        if outcome.failure or sum(outcome.times) > SLOW:
            return
        answer = self.ask("run")
        if not isinstance(answer, float):
            outcome.failure = str(answer)
            self.process.kill()
        elif outcome.first is None:
            outcome.first = answer
        else:
            outcome.times.append(answer)
        time.sleep(0.15)  # idle OpenMP and BLAS threads spin for a moment

    def finish(self) -> Outcome:
        if not self.outcome.failure:
            answer = self.ask("finish")
            if isinstance(answer, tuple):
                self.outcome.peak_gb, self.outcome.quality, self.outcome.serial_share = answer
            else:
                self.outcome.failure = str(answer)
        self.process.join(1)
        self.process.kill()
        return self.outcome


def run_job(
    part: str, device: str, index: int, names: list[str], repeats: int, seconds: float
) -> dict[str, Outcome]:
    gigabytes = 0.6 * psutil.virtual_memory().total / 1e9
    # A fork's peak leaves out the libraries' code, so a job with a memory target starts afresh.
    forks = sys.platform == "linux" and not load_jobs(part, device)[index].memory_target
    context = multiprocessing.get_context("forkserver" if forks else "spawn")
    context.set_forkserver_preload(PRELOADED)
    runners: dict[str, _Runner] = {}
    for name in names:
        runner = runners[name] = _Runner(context, (part, device, index, name), seconds, gigabytes)
        runner.run()
        if name != names[0] and (runner.outcome.first or 0) > SLOW and device == "cpu":
            runner.outcome.times.append(runner.outcome.first or 0)
    for _ in range(repeats):
        for runner in runners.values():
            runner.run()
    return {name: runner.finish() for name, runner in runners.items()}


def set_environment(threads: int, avx2: bool) -> None:
    """For the contestants' processes. A forced OpenBLAS core would slow the peers."""
    for name in "OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE":
        os.environ.pop(name, None)
    os.environ.update(AVX2 if avx2 else {})
    for name in "OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS":
        os.environ[name] = str(threads)
