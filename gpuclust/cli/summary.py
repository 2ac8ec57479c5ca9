"""What ``cluster`` prints: a record for programs, or the same laid out for reading."""

from rich.console import Console
from rich.text import Text

from gpuclust.cli.terminal import figure, print_notes, print_warnings, printable
from gpuclust.host.text import opening, percent, shorten
from gpuclust.tables import Clustering
from gpuclust.tables.findings import (
    MOST_REFITTED,
    compare,
    is_unreliable,
    reach,
    stabilities,
    verdict,
)
from gpuclust.tables.fit_options import ONE_CLOUD
from gpuclust.tables.profiles import Trait
from gpuclust.tables.wording import counted, listed

#: Clusters up to this size list their members.
FEW_MEMBERS = 25
#: The largest this many clusters are described; JSON has the sizes of all.
MOST_CLUSTERS = 20
#: JSON describes this many.
MOST_JSON_CLUSTERS = 1000
MOST_JSON_FEATURES = 200
MOST_AMOUNTS, MOST_WORDS, TEXT_LETTERS = 4, 6, 90


def summary_record(result: Clustering, more_notes: list[str]) -> dict[str, object]:
    silhouette, sizes = result.silhouette, result.full_sizes
    shown, features = range(min(len(sizes), MOST_JSON_CLUSTERS)), result.preparation.features
    summary: dict[str, object] = {
        "source": result.source,
        "method": result.method,
        "metric": result.metric,
        "scale": result.scale,
        "device": result.device,
        "seconds": result.seconds,
        "reduce": result.options.reduce,
        "rows": result.n_rows,
        "features": [*result.values.columns, *(f.column for f in features if f.is_sparse)],
        "k": len(sizes),
        "sizes": sizes.tolist(),
        "noise": result.n_noise,
        "inertia": result.inertia,
        "silhouette": silhouette.score if silhouette else None,
        "silhouette_rows": len(silhouette.rows) if silhouette else 0,
        "verdict": _verdict(result, MOST_REFITTED),
        "cautions": result.cautions,
        "clusters": [_cluster_record(result, number) for number in shown],
        "notes": _notes(result) + more_notes,
    }
    if (sweep := result.sweep) is not None:
        summary["sweep"] = {
            "criterion": sweep.criterion,
            "best_k": sweep.best_k,
            "best_k_above_one": sweep.best_k_above_one,
            "k": sweep.ks.tolist(),
            **{name: column.tolist() for name, column in sweep.scores.items()},
        }
    return summary


def _cluster_record(result: Clustering, number: int) -> dict[str, object]:
    record: dict[str, object] = {
        "cluster": number,
        "name": result.cluster_names[number],
        "size": int(result.full_sizes[number]),
        "stability": float(stabilities(result)[number]),
        "silhouette": result.silhouette_of(number),
        "traits": [trait._asdict() for trait in result.traits(number)],
        "other_traits": [trait._asdict() for trait in result.other_traits(number)],
        "shares_of_total": result.shares_of_total.iloc[number].to_dict(),
    }
    if words := result.words(number):
        record["words"] = [word._asdict() for word in words]
    if texts := result.typical_texts(number):
        record["typical_texts"] = [text._asdict() for text in texts]
    if result.preparation.width <= MOST_JSON_FEATURES:
        record["means"] = result.profiles.iloc[number].to_dict()
        record["observed"] = result.observed.iloc[number].to_dict()
    if members := _few_members(result, number):
        record["members"] = members
    return record


def _notes(result: Clustering) -> list[str]:
    if (silhouette := result.silhouette) is None or not silhouette.sampled:
        return result.notes
    return [*result.notes, f"The silhouette is that of a sample of {len(silhouette.rows):,} rows."]


def _verdict(result: Clustering, most: int) -> list[str]:
    """Only a sweep has tested for natural groups, and that test takes longer than most fits."""
    return verdict(result, None if result.sweep is None else result.has_natural_groups, most)


def _few_members(result: Clustering, number: int) -> list[str]:
    size = result.full_sizes[number]
    return result.members(number) if size <= FEW_MEMBERS and size == result.sizes[number] else []


def print_summary(console: Console, result: Clustering) -> None:
    sizes, plan = result.full_sizes, result.preparation
    width = 0 if result.metric == "precomputed" else plan.width
    sentences = _verdict(result, MOST_CLUSTERS)
    if ONE_CLOUD in sentences:
        sentences.remove(ONE_CLOUD)
        print_warnings(console, [ONE_CLOUD])
    shape = counted(result.n_rows, "row") + f" x {counted(width, 'feature')}" * bool(width)
    console.print(printable(f"{result.source}: {shape}"), style="bold", soft_wrap=True)
    notes = [note for note in _notes(result) if note not in (ONE_CLOUD, *result.cautions)]
    print_notes(
        console, [f"Features: {listed(plan.titles)}."] * bool(width and plan.titles) + notes
    )

    facts = [f"on {result.device} in {result.seconds:.2f} s"]
    if result.inertia is not None:
        facts.append(f"inertia {figure(result.inertia, 5)}")
    if result.silhouette is not None:
        facts.append(f"silhouette {result.silhouette.score:.3f}")
    title = f"{counted(len(sizes), 'cluster')} by {result.method}"
    console.print()
    console.print(Text.assemble((title, "bold"), " ", ", ".join(facts)), soft_wrap=True)
    if result.options.method.has_noise:
        apart = ", outside the silhouette" * bool(result.silhouette and result.n_noise)
        console.print(f"Noise: {_rows(result, result.n_noise)}, labelled -1{apart}.")
    for sentence in sentences:
        console.print(sentence, soft_wrap=True)
    print_warnings(console, result.cautions)
    for number in range(min(len(sizes), MOST_CLUSTERS)):
        _print_cluster(console, result, number)
    if len(rest := sizes[MOST_CLUSTERS:]):
        console.print(f"\n{len(rest):,} smaller clusters have {rest[-1]:,} to {rest[0]:,} rows.")


def _rows(result: Clustering, count: int) -> str:
    return f"{counted(count, 'row')} ({percent(count / result.n_rows)})"


def _print_cluster(console: Console, result: Clustering, number: int) -> None:
    size, stability = result.full_sizes[number], stabilities(result, MOST_CLUSTERS)[number]
    facts = Text(_rows(result, size))
    if stability >= 0:
        facts.append(f", stability {percent(stability)}")
    if is_unreliable(stability):
        facts.append(" (unreliable)", "yellow")
    if (silhouette := result.silhouette_of(number)) is not None:
        facts.append(f", silhouette {silhouette:.2f}")
    n_described = result.sizes[number]
    has_others = size < result.n_rows
    lines = [facts, *(_trait_line(trait, n_described) for trait in result.traits(number))]
    if words := result.words(number, MOST_WORDS):
        shares = (f"{word.word} ({percent(word.share)})" for word in words)
        lines.append(Text(printable(f"{result.terms_title}: {', '.join(shares)}")))
    for name, text in result.typical_texts(number):
        named = "" if name == text else f"{shorten(name)}: "
        lines.append(Text.assemble((named, "dim"), f"“{opening(text, TEXT_LETTERS)}”"))
    if spread := reach(result, number):
        lines.append(Text(spread))
    if len(lines) == 1 and len(result.clustered.names) and has_others:
        lines.append(Text("no feature sets it apart from the other rows"))
    for trait in result.other_traits(number):
        lines.append(Text.assemble(("also ", "dim"), _trait_line(trait, n_described)))
    if len(shares := result.shares_of_total.iloc[number, :MOST_AMOUNTS]) and has_others:
        parts = [f"{percent(share)} of {name}" for name, share in shares.items()]
        lines.append(Text(printable(f"share of the total: {listed(parts)}")))
    if members := _few_members(result, number):
        lines.append(Text(printable(f"members: {listed(members, most=FEW_MEMBERS)}")))
    console.print()
    name = printable(result.cluster_names[number])
    console.print(f"Cluster {number}: {name}", style="bold cyan", soft_wrap=True)
    for line in lines:
        for place, part in enumerate(line.wrap(console, console.width - 7)):
            part.rstrip()
            console.print(" " * (6 if place else 1), part)


def _trait_line(trait: Trait, size: int) -> Text:
    is_high, side, column, value, overall, remark = compare(trait, size)
    figures = f"{value} (overall {overall}{'; ' * bool(remark)}{remark})"
    return Text.assemble(
        (f"{side:4}", "red" if is_high else "blue"), f" {printable(column)}: {figures}"
    )
