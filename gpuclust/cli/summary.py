"""What ``cluster`` prints: one record, as JSON or laid out for reading."""

from typing import Any

from rich.console import Console
from rich.text import Text

from gpuclust.cli.terminal import figure, print_notes, printable
from gpuclust.tables import Clustering
from gpuclust.tables.wording import counted, listed

#: Clusters up to this size list their members.
FEW_MEMBERS = 25
#: The largest this many clusters are described; JSON has the sizes of all.
MOST_CLUSTERS = 20
#: JSON describes this many.
MOST_JSON_CLUSTERS = 1000
MOST_JSON_FEATURES = 200


def summarise(result: Clustering, full: bool) -> dict[str, Any]:
    silhouette, sizes, notes = result.silhouette, result.full_sizes, list(result.notes)
    if silhouette and silhouette.sampled:
        notes.append(f"The silhouette is that of a sample of {len(silhouette.rows):,} rows.")
    shown = min(len(sizes), MOST_JSON_CLUSTERS if full else MOST_CLUSTERS)
    summary = {
        "source": result.source,
        "method": result.method,
        "metric": result.metric,
        "scale": result.scale,
        "device": result.device,
        "seconds": result.seconds,
        "rows": int(sizes.sum()),
        "features": list(result.values.columns),
        "k": len(sizes),
        "sizes": sizes.tolist(),
        "inertia": result.inertia,
        "silhouette": silhouette.score if silhouette else None,
        "silhouette_rows": len(silhouette.rows) if silhouette else 0,
        "clusters": [_cluster(result, number, int(sizes[number])) for number in range(shown)],
        "notes": notes,
    }
    if (sweep := result.sweep) is not None:
        scores = {name: column.tolist() for name, column in sweep.scores.items()}
        summary["sweep"] = {
            "criterion": sweep.criterion,
            "best_k": sweep.best_k,
            "best_k_above_one": sweep.best_k_above_one,
            "k": sweep.ks.tolist(),
            **scores,
        }
    return summary


def _cluster(result: Clustering, number: int, size: int) -> dict[str, Any]:
    record: dict[str, Any] = {
        "cluster": number,
        "size": size,
        "silhouette": result.silhouette_of(number),
    }
    record["traits"] = [trait._asdict() for trait in result.traits(number)]
    if result.values.shape[1] <= MOST_JSON_FEATURES:
        record["means"] = result.profiles.iloc[number].to_dict()
    if size <= FEW_MEMBERS and size == result.sizes[number]:
        record["members"] = result.members(number)
    return record


def print_summary(console: Console, summary: dict[str, Any]) -> None:
    shape = counted(summary["rows"], "row")
    if summary["features"]:
        shape += f" x {counted(len(summary['features']), 'feature')}"
    console.print(printable(f"{summary['source']}: {shape}"), style="bold", soft_wrap=True)
    used = [f"Features: {listed(summary['features'])}."] * bool(summary["features"])
    print_notes(console, used + summary["notes"])
    facts = [f"on {summary['device']} in {summary['seconds']:.2f} s"]
    if summary["inertia"] is not None:
        facts.append(f"inertia {figure(summary['inertia'], 5)}")
    if summary["silhouette"] is not None:
        facts.append(f"silhouette {summary['silhouette']:.3f}")
    title = f"{counted(summary['k'], 'cluster')} by {summary['method']}"
    console.print()
    console.print(Text.assemble((title, "bold"), " ", ", ".join(facts)), soft_wrap=True)
    for record in summary["clusters"]:
        _print_cluster(console, record, summary)
    if rest := summary["sizes"][len(summary["clusters"]) :]:
        console.print(f"\n{len(rest):,} smaller clusters have {rest[-1]:,} to {rest[0]:,} rows.")


def _print_cluster(console: Console, record: dict[str, Any], summary: dict[str, Any]) -> None:
    facts = f": {counted(record['size'], 'row')} ({record['size'] / summary['rows']:.0%})"
    if record["silhouette"] is not None:
        facts += f", silhouette {record['silhouette']:.2f}"
    console.print()
    console.print(Text.assemble((f"Cluster {record['cluster']}", "bold cyan"), facts))
    lines = []
    for trait in record["traits"]:
        side = ("high", "red") if trait["deviations"] > 0 else ("low ", "blue")
        digits = _digits(trait["mean"], trait["overall"])
        figures = f"{figure(trait['mean'], digits)} (overall {figure(trait['overall'], digits)})"
        lines.append(Text.assemble(side, f" {printable(trait['column'])}: {figures}"))
    if not lines and summary["features"] and summary["k"] > 1:
        lines.append(Text("near the overall mean in every column"))
    if "members" in record:
        lines.append(Text(printable(f"members: {listed(record['members'], most=FEW_MEMBERS)}")))
    for line in lines:
        for number, part in enumerate(line.wrap(console, console.width - 7)):
            part.rstrip()
            console.print(" " * (6 if number else 1), part)


def _digits(first: float, second: float) -> int:
    """Enough for the two to look different, such as latitudes within a town."""
    return next((n for n in range(3, 15) if figure(first, n - 1) != figure(second, n - 1)), 15)
