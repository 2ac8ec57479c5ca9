"""Test and time this machine's card, and write one report. Nothing is installed or downloaded."""

import argparse
import contextlib
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from pathlib import Path

import psutil

#: Each stage's title, module, and the share of the time by which it must have ended.
STAGES = [
    ("The machine", "machine", 0.1),
    ("GPU tests", "tests", 0.48),
    ("Speed beside other libraries", "speed", 0.84),
    ('Where "auto" should take the card', "crossover", 1.0),
]


def run_stage(command: list[str], seconds: float, show: Callable[[str], None]) -> bool:
    """Pass on each line that `command` prints within `seconds`. False if it failed by itself."""
    process = psutil.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, errors="replace"
    )
    late = threading.Event()

    def stop() -> None:
        late.set()
        with contextlib.suppress(psutil.NoSuchProcess):
            for member in [process, *process.children(recursive=True)]:
                with contextlib.suppress(psutil.NoSuchProcess):
                    member.kill()

    timer = threading.Timer(seconds, stop)
    timer.start()
    try:
        for line in process.stdout:
            show(line.rstrip())
        status = process.wait()
        if late.is_set():
            show(f"\nStopped here, after {seconds:.0f} s.")
        return late.is_set() or status == 0
    finally:
        timer.cancel()
        stop()


def main() -> bool:
    parser = argparse.ArgumentParser("python -m bench.gpu_report", description=__doc__)
    parser.add_argument("--minutes", type=float, default=7.75)
    parser.add_argument("--out", type=Path, default=Path("build/gpu-report.md"))
    options = parser.parse_args()
    options.out.parent.mkdir(parents=True, exist_ok=True)
    began, failed = time.monotonic(), []
    with options.out.open("w", encoding="utf-8", buffering=1) as report:

        def show(line: str) -> None:
            report.write(line + "\n")
            print(line, flush=True)

        show("# gpuclust on a card")
        for title, module, share in STAGES:
            show(f"\n## {title}\n")
            seconds = began + 60 * options.minutes * share - time.monotonic()
            command = [sys.executable, "-u", "-m", f"{__package__}.{module}", str(seconds)]
            if not run_stage(command, seconds, show):
                failed.append(title)
                if module == "machine":
                    break
        verdict = f"FAILED: {'; '.join(failed)}." if failed else "Nothing that ran failed."
        show(f"\n{verdict} The report took {time.monotonic() - began:.0f} s.")
    print(f"It is in {options.out}, which you can send us as it is.")
    return not failed


if __name__ == "__main__":
    sys.exit(not main())
