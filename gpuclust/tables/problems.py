"""One error for all that is wrong with a table, and the options that get past it.

Each problem proposes options. Preparation is tried again with those, which brings out the next
problems, until it succeeds. So the options that the error ends with have been seen to work.
"""

import os
import shlex
from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")

#: A table of thousands of bad columns must not bury the command.
MOST_LISTED = 40


class TableError(ValueError):
    """`args` are the problems. `setting` replaces options, and `adding` extends lists of names."""

    def __init__(
        self,
        *problems: str,
        setting: Mapping[str, object] | None = None,
        adding: Mapping[str, list[str]] | None = None,
    ) -> None:
        super().__init__(*problems)
        self.setting, self.adding = dict(setting or {}), dict(adding or {})
        self.command = ""  #: the caller's whole command or call, with `setting` in it

    def lines(self) -> list[str]:
        lines = list(self.args)
        if len(lines) > 1:
            more = [f"and {len(lines) - MOST_LISTED:,} more"] * (len(lines) > MOST_LISTED)
            listing = [f"- {line}" for line in lines[:MOST_LISTED] + more]
            lines = [f"the table has {len(lines):,} problems.", *listing]
        if self.command:
            return [*lines, "This runs:", self.command]
        if self.setting:
            return [*lines, f"These options get past that: {shlex.join(self.words())}"]
        return lines

    def complete_call(self, data: object, k: object, options: dict[str, object]) -> None:
        """End with the call of `gpuclust.tables.cluster` that has these `options`, mended."""
        if self.setting:
            source = repr(os.fspath(data)) if isinstance(data, str | os.PathLike) else "data"
            pairs = (f"{name}={value!r}" for name, value in (options | self.setting).items())
            self.command = f"tables.cluster({source}, {k!r}, {', '.join(pairs)})"

    def words(self) -> list[str]:
        """`setting`, as the command line spells it."""
        pairs = ((name, value) for name in self.setting for value in as_list(self.setting[name]))
        return [word for name, value in pairs for word in (flag_of(name), str(value))]

    def __str__(self) -> str:
        return "\n".join(self.lines())


def flag_of(option: str) -> str:
    return f"--{option.replace('_', '-')}"


def as_list(items: object) -> list[Any]:
    if items is None:
        return []
    return [items] if isinstance(items, str) or not isinstance(items, Iterable) else list(items)


def each(function: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
    """`function` of every item. Where some have problems, one error has those of all."""
    results, joined = [], TableError()
    problems: list[str] = []
    for item in items:
        try:
            results.append(function(item))
        except TableError as error:
            problems += error.args
            joined.setting |= error.setting
            for option, names in error.adding.items():
                joined.adding.setdefault(option, []).extend(names)
    if problems:
        joined.args = tuple(problems)
        raise joined
    return results


def diagnosed(attempt: Callable[[dict[str, Any]], Result], options: dict[str, object]) -> Result:
    """``attempt(options)``, or an error with every problem. Only these options are proposed."""
    problems: dict[str, None] = {}
    tried = options
    while True:
        try:
            result = attempt(tried)
        except ValueError as error:
            if not isinstance(error, TableError):
                if not problems:
                    raise
                error = TableError(str(error))
            problems |= dict.fromkeys(error.args)
            before, tried = tried, tried | {n: v for n, v in error.setting.items() if n in options}
            for name in error.adding.keys() & options.keys():
                tried[name] = list(dict.fromkeys([*as_list(tried[name]), *error.adding[name]]))
            if all(as_list(tried[name]) == as_list(before[name]) for name in options):
                raise TableError(*problems) from None
        else:
            if not problems:
                return result
            changed = {name: tried[name] for name in options if tried[name] is not options[name]}
            raise TableError(*problems, setting=changed)
