"""Print each job's counted work, and its estimated time beside the peer's. No card is used."""

import argparse
import dataclasses
import importlib
import pkgutil

from bench.model import areas
from bench.model.work import H100, RTX_4090, Rates, Row, Stages, Work, total

AREAS = [module.name for module in pkgutil.iter_modules(areas.__path__)]
COUNTS = [field.name.replace("_", " ") for field in dataclasses.fields(Work)]


def _line(*cells: str) -> str:
    return f"| {' | '.join(cells)} |"


def _header(*cells: str) -> str:
    return f"\n{_line(*cells)}\n|" + "---|" * len(cells)


def _time(seconds: float) -> str:
    return f"{seconds:.3g} s" if seconds >= 0.1 else f"{seconds * 1e3:.3g} ms"


def counts_line(name: str, stages: Stages) -> str:
    counts = (f"{count:.3g}" if count else "" for count in vars(total(stages)).values())
    return _line(name, *counts, _time(H100.seconds(stages)))


def estimate_line(row: Row, stages: Stages) -> str:
    def on(card: Rates) -> tuple[str, str]:
        ours, theirs = card.seconds(stages), row.peer_seconds(card)
        return _time(ours), f"{_time(theirs)} ({theirs / ours:.1f}x)" if theirs else ""

    target = f"{row.ratio:g}x" if row.ratio else _time(row.seconds) if row.seconds else ""
    allowed = row.allowed_seconds()
    missed = allowed is not None and H100.seconds(stages) > allowed
    return _line(
        row.name, row.peer, *on(H100), *on(RTX_4090), f"{target} MISSED" if missed else target
    )


def main() -> None:
    parser = argparse.ArgumentParser("python -m bench.model", description=__doc__)
    parser.add_argument("areas", nargs="*", help=f"{', '.join(AREAS)}; default: all")
    parser.add_argument("--only", default="", help="count the jobs whose name contains this")
    parser.add_argument("--stages", action="store_true", help="list each job's stages too")
    options = parser.parse_args()
    if unknown := set(options.areas) - set(AREAS):
        parser.error(f"unknown area {unknown.pop()!r}")
    modules = (importlib.import_module(f"{areas.__name__}.{a}") for a in options.areas or AREAS)
    rows = [row for module in modules for row in module.rows() if options.only in row.name]

    print("## Counted work\n" + _header("job", *COUNTS, "on an H100"), flush=True)
    counted = []
    for row in rows:
        counted.append(stages := row.count())
        print(counts_line(row.name, stages), flush=True)
        for name, work in stages.items() if options.stages else ():
            print(counts_line(f"- {name}", {name: work}))

    print("\n## Estimates\n\nThese are estimates, good to a factor of about 1.5, and not results.")
    print(_header("job", "peer", "H100", "peer's", "RTX 4090", "peer's", "target on an H100"))
    print(*map(estimate_line, rows, counted), "", sep="\n")
    print(*(f"- {row.name}: {row.note}" for row in rows if row.note), sep="\n")


if __name__ == "__main__":
    main()
