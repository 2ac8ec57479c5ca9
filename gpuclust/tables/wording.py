"""Phrases for notes and errors."""

from collections.abc import Iterable


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def listed(names: Iterable[object], total: int | None = None, most: int = 12) -> str:
    """The first few of `total` names, parted so that commas inside them do not confuse."""
    names = list(names)
    shown, total = [str(name) for name in names[:most]], total or len(names)
    text = ("; " if any(", " in name for name in shown) else ", ").join(shown)
    return text if total <= len(shown) else f"{text} and {total - len(shown):,} more"
