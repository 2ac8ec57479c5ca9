"""What the compiler made of each CUDA kernel: ``python -m bench.kernels [file ...]``.

It needs no card, but NVRTC and ``pip install nvidia-cuda-cuobjdump nvidia-cuda-nvdisasm``. A range
spans a kernel's variants and the architectures.
"""

import argparse
import collections
import importlib.metadata
import os
import pkgutil
import re
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path

from gpuclust.backends import cuda
from gpuclust.backends.cuda.compiler import KernelFile, Variant, compile_cubin

#: Instructions to count, with those of the functions that a kernel calls.
COUNTED = {
    "local accesses": r"\b(LDL|STL)\b",
    "tensor products": r"\bIMMA\b",
    "looping atomics": r"\bATOM\w*\.[\w.]*CAS",
}
FLOAT64 = r"\b(DADD|DMUL|DFMA|DSETP|F2F\.[\w.]*F64)"


def kernel_files() -> dict[str, KernelFile]:
    """All of them by name, with those of the families that have not been used yet."""
    for module in pkgutil.iter_modules(cuda.__path__):
        importlib.import_module(f"{cuda.__name__}.{module.name}")
    return KernelFile.declared


def _run(tool: str, *arguments: str | os.PathLike[str]) -> str:
    files = importlib.metadata.files(f"nvidia-cuda-{tool}") or []
    program = next(file for file in files if file.stem == tool).locate()
    return subprocess.run([program, *arguments], capture_output=True, text=True, check=True).stdout


def facts(variant: Variant, architecture: int) -> Iterator[tuple[str, dict[str, int]]]:
    with tempfile.TemporaryDirectory() as folder:
        cubin = Path(folder, "kernel.cubin")
        cubin.write_bytes(compile_cubin(variant, architecture))
        usage, listing = _run("cuobjdump", "-res-usage", cubin), _run("nvdisasm", "-c", cubin)
    parts = re.split(r"\.section\s+\.text\.(\w+)", listing)
    code = dict(zip(parts[1::2], parts[2::2], strict=True))
    for name, *sizes in re.findall(r"Function (\w+):\s+REG:(\d+) STACK:(\d+) SHARED:(\d+)", usage):
        found = dict(zip(("registers", "stack", "shared"), map(int, sizes), strict=True))
        loads = re.findall(r"\bLDG(?:STS)?\.[A-Z.]*(128|64)?", code[name])
        found["widest load"] = max((int(bits or 32) // 8 for bits in loads), default=0)
        found |= {what: len(re.findall(pattern, code[name])) for what, pattern in COUNTED.items()}
        if dict(variant.macros)["REAL"] == "float":
            own = re.split(r"\n\$", code[name])[0]  # without `converted`, which others' types need
            found["float64 in float32"] = len(re.findall(FLOAT64, own))
        yield name, found


def _span(values: list[int]) -> str:
    return "-".join(map(str, sorted({min(values), max(values)}))) if values else ""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="*", default=sorted(kernel_files()))
    parser.add_argument("--architectures", nargs="+", type=int, default=[75, 89, 90])
    options = parser.parse_args()
    columns = ["registers", "stack", "shared", "widest load", *COUNTED, "float64 in float32"]
    print("| kernel |", " | ".join(columns), "|\n|" + "---|" * (len(columns) + 1))
    for file in options.files:
        seen = collections.defaultdict(list)
        for variant in kernel_files()[file]:
            for architecture in options.architectures:
                for name, found in facts(variant, architecture):
                    seen[name].append(found)
        for name, rows in sorted(seen.items()):
            cells = (_span([row[column] for row in rows if column in row]) for column in columns)
            print(f"| {name} |", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    main()
