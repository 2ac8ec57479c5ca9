"""Run benchmark parts, print a table, and write it with the raw figures as JSON."""

import argparse
import contextlib
import dataclasses
import importlib.metadata
import json
import os
import pkgutil
import platform
import statistics
from pathlib import Path
from typing import Any

from bench import parts
from bench.job import OURS, Job
from bench.runner import Outcome, load_jobs, run_job, set_environment
from gpuclust.backends import select_backend

PARTS = [module.name for module in pkgutil.iter_modules(parts.__path__)]
PACKAGES = """numpy scipy numba scikit-learn scikit-learn-intelex faiss-cpu fastcluster quitefastmst
igraph networkit rabitqlib superkmeans pyamg scikit-fuzzy pandas dask dask-ml
torch flashlib torchgmm cupy-cuda12x cupy-cuda13x
umap-learn fastumap umapers manifolds-rs""".split()  # noqa: SIM905
COLUMNS = "job", "gpuclust", "peers", "ratio", "target", "quality: ours, peer", "peak GB", "serial"
HEADER = f"| {' | '.join(COLUMNS)} |\n|" + "---|" * len(COLUMNS)


def describe_machine(device: str, threads: int) -> dict[str, Any]:
    versions = {"python": platform.python_version()}
    for name in PACKAGES:
        with contextlib.suppress(importlib.metadata.PackageNotFoundError):
            versions[name] = importlib.metadata.version(name)
    hardware = {name: select_backend(name).describe() for name in {"cpu", device}}
    return {"hardware": hardware, "threads": threads, "versions": versions}


def judge(job: Job, outcomes: dict[str, Outcome]) -> tuple[str, float | None, bool]:
    """A table row, the ratio to the fastest peer, and whether our result is right."""
    ours, peers = outcomes[OURS], {name: o for name, o in outcomes.items() if name != OURS}
    if ours.seconds is None or ours.quality is None:
        return f"| {job.name} | FAILED: {ours.failure} | | | | | | |", None, False
    finished = [
        (o.seconds, o.quality) for o in peers.values() if o.seconds and o.quality is not None
    ]
    ratio, quality, right = None, f"{ours.quality:.6g}", True
    if finished:
        ratio = min(finished)[0] / ours.seconds
        right = any(job.agrees(ours.quality, theirs) for _, theirs in finished)
        quality += f", {min(finished)[1]:.6g}" + " WRONG" * (not right)
    goals = [
        (job.target, "x", ratio is None or ratio >= (job.target or 0)),
        (job.growth_target, " times", ratio is None or ratio * (job.growth_target or 0) >= 1),
        (job.seconds_target, " s", ours.seconds <= (job.seconds_target or 0)),
        (job.memory_target, " GB", (ours.peak_gb or 0) <= (job.memory_target or 0)),
    ]
    cells = (
        job.name,
        f"{ours.seconds:.3g} s",
        "; ".join(f"{name} {o.failure or format(o.seconds, '.3g')}" for name, o in peers.items()),
        "" if not ratio else f"{1 / ratio:.1f} times" if job.growth_target else f"{ratio:.2f}x",
        ", ".join(f"{goal:g}{unit}" + " MISSED" * (not met) for goal, unit, met in goals if goal),
        quality,
        f"{ours.peak_gb:.2f}",
        "" if ours.serial_share is None else f"{ours.serial_share:.0%}",
    )
    return f"| {' | '.join(cells)} |", ratio, right


def main() -> None:
    parser = argparse.ArgumentParser("python -m bench", description=__doc__)
    parser.add_argument(
        "parts", nargs="*", metavar="PART", help=f"{', '.join(PARTS)}; default: all"
    )
    parser.add_argument("--device", default="cpu", choices=["cpu", "cuda"])
    parser.add_argument("--threads", type=int, default=os.cpu_count())
    parser.add_argument("--avx2", action="store_true", help="use no wider vectors, as on a laptop")
    parser.add_argument("--only", default="", help="run the jobs whose name contains this")
    parser.add_argument("--no-peers", action="store_true")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--seconds", type=float, default=180, help="the cap on one call")
    parser.add_argument("--out", type=Path, default=Path("build/bench"), help="without a suffix")
    options = parser.parse_args()
    if unknown := set(options.parts) - set(PARTS):
        parser.error(f"unknown part {unknown.pop()!r}")
    set_environment(options.threads, options.avx2)
    report = {**describe_machine(options.device, options.threads), "jobs": []}
    options.out.parent.mkdir(parents=True, exist_ok=True)
    lines, all_right = [], True

    def show(line: str) -> None:
        print(line, flush=True)
        lines.append(line)
        options.out.with_suffix(".md").write_text("\n".join(lines) + "\n", "utf-8")
        options.out.with_suffix(".json").write_text(json.dumps(report, indent=1), "utf-8")

    show("; ".join(report["hardware"].values()))
    for part in options.parts or PARTS:
        show(f"\n## {part}\n\n{HEADER}")
        ratios = []
        for index, job in enumerate(load_jobs(part, options.device)):
            if options.only in job.name:
                names = [OURS, *(n for n in job.contestants if n != OURS and not options.no_peers)]
                outcomes = run_job(
                    part, options.device, index, names, options.repeats, options.seconds
                )
                row, ratio, right = judge(job, outcomes)
                raw = {name: dataclasses.asdict(outcome) for name, outcome in outcomes.items()}
                report["jobs"].append({"part": part, "name": job.name, "ratio": ratio, **raw})
                ratios += [ratio] if ratio and not job.growth_target else []
                all_right &= right
                show(row)
        if len(ratios) > 1:
            show(f"\nGeometric mean: {statistics.geometric_mean(ratios):.2f}x")
    raise SystemExit(not all_right)


if __name__ == "__main__":
    main()
