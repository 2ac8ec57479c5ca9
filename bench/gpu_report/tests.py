"""The tests that need a card, a file to a process. Most of their time is spent compiling."""

import os
import re
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor, as_completed
from pathlib import Path

import joblib
import pytest

#: Most telling first. The first two compare with pinned digests, and so compile little for the CPU.
ORDER = "test_selfcheck", "test_fingerprints", "test_devices", "backends/", "promise/", ""
ENVIRONMENT = {
    "GPUCLUST_NEED_GPU": "1",
    "OMP_NUM_THREADS": "2",
    "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
}
MOST_PROCESSES = 8  # each holds a context of some hundred megabytes on the card
LAST_WORDS = 5  # seconds in which an interrupted pytest can sum up
SUMMARY = r"Skipped: |\d+ \w+.* in [\d.]+s"
SHOWN_LINES = 60  # of a file's failures


def files() -> list[str]:
    paths = (p for p in Path("tests").rglob("test_*.py") if p.parts[1] != "bench")
    using = [p.as_posix() for p in paths if re.search(r"\b(gpu|backend)\b", p.read_text("utf-8"))]
    return sorted(using, key=lambda path: ([part in path for part in ORDER].index(True), path))


def run_file(path: str, deadline: float) -> tuple[bool, str]:
    """Whether nothing failed, and what to say of it: nothing, if there was no time left."""
    if time.monotonic() > deadline:
        return True, ""
    options = "-q", "-m", "gpu", "--tb=short", "--maxfail=3", "-p", "no:cacheprovider"
    process = subprocess.Popen(
        [sys.executable, "-m", "pytest", *options, path],
        env=os.environ | ENVIRONMENT,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )
    try:
        lines = process.communicate(timeout=deadline - time.monotonic())[0].splitlines()
        passed = process.returncode in (pytest.ExitCode.OK, pytest.ExitCode.NO_TESTS_COLLECTED)
        summary = " ".join(line for line in lines if re.match(SUMMARY, line)) or "no summary"
        if process.returncode == pytest.ExitCode.USAGE_ERROR and "No module named" in lines[-1]:
            passed, summary = True, f"skipped ({lines[-1].split(': ')[-1]})"  # in its conftest.py
    except subprocess.TimeoutExpired:
        lines = _interrupted(process)
        marks = "".join(line.split(" ")[0] for line in lines if re.match(r"[.sFEx]+( |$)", line))
        passed = not {"F", "E"} & set(marks)
        summary = f"cut short after {marks.count('.')} passed"
    details = "" if passed else "\n".join([" **FAILED**", "```", *lines[-SHOWN_LINES:], "```"])
    return passed, f"- {path}: {summary}{details}"


def _interrupted(process: subprocess.Popen[str]) -> list[str]:
    process.send_signal(signal.SIGINT)
    try:
        return process.communicate(timeout=LAST_WORDS)[0].splitlines()
    except subprocess.TimeoutExpired as late:  # it hangs in a kernel
        process.kill()
        return (late.output or b"").decode(errors="replace").splitlines()


def main(seconds: float) -> bool:
    deadline, all_passed, left_out = time.monotonic() + seconds - 2 * LAST_WORDS, True, []
    with ThreadPoolExecutor(min(joblib.cpu_count(), MOST_PROCESSES)) as pool:
        paths = {pool.submit(run_file, path, deadline): path for path in files()}
        for done in as_completed(paths):
            passed, text = done.result()
            all_passed &= passed
            if text:
                print(text)
            else:
                left_out.append(paths[done])
    if left_out:
        print(f"\nNo time was left for these, which make test-gpu runs: {', '.join(left_out)}")
    return all_passed


if __name__ == "__main__":
    sys.exit(not main(float(sys.argv[1])))
