"""The benchmark's GPU jobs, whose data is generated. Those beside FlashLib come first."""

import importlib.util
import itertools
import sys

import joblib

from bench.__main__ import HEADER, judge
from bench.job import OURS, Job
from bench.runner import load_jobs, run_job, set_environment

PARTS = (
    "lloyd",
    "neighbors",
    "approximate",
    "mixture",
    "spectral",
    "leiden",
    "pca",
    "linkage",
    "silhouette",
    "umap",
    "dbscan",
    "hdbscan",
    "sparse_neighbors",
)
PEERS = {"FlashLib": "flashlib", "cuML": "cuml", "torchgmm": "torchgmm"}  #: and their modules
REPEATS = 2
CALL_SECONDS = 45  # with making the data, and compiling


def _is_headline(job: Job) -> bool:
    return "host input" not in job.name and any("FlashLib" in name for name in job.contestants)


def main() -> bool:
    absent = tuple(peer for peer, module in PEERS.items() if not importlib.util.find_spec(module))
    if absent:
        print(f"Not installed, and so left out: {', '.join(absent)}.\n")
    set_environment(joblib.cpu_count(), avx2=False)
    print(HEADER)
    by_part = ([(part, *job) for job in enumerate(load_jobs(part, "cuda"))] for part in PARTS)
    all_right = True
    in_turns = filter(None, itertools.chain(*itertools.zip_longest(*by_part)))
    for part, index, job in sorted(in_turns, key=lambda entry: not _is_headline(entry[2])):
        peers = [name for name in job.contestants if not name.startswith((OURS, *absent))]
        outcomes = run_job(part, "cuda", index, [OURS, *peers], REPEATS, CALL_SECONDS)
        row, _, right = judge(job._replace(name=f"{part}: {job.name}"), outcomes)
        print(row)
        all_right &= right
    return all_right


if __name__ == "__main__":
    sys.exit(not main())
