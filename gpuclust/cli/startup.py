"""Starting and ending quickly, where the process is the command's own.

Imports are most of a short run. Nothing here touches a program that uses gpuclust as a library.
"""

import atexit
import gc
import importlib
import sys
from types import ModuleType
from typing import Any

#: scikit-learn and SciPy spend half a second on importing these, which few runs use.
POSTPONED = ("scipy.stats", "scipy.special", "numpy.f2py", "numpy.testing")
#: Imports make half a million lasting objects. Searching those for cycles, over and over and once
#: more at exit, would take a fifth of a short run. So they are frozen, and searches are rare.
COLLECT_AFTER = 100_000


class _StandIn(ModuleType):
    """Imports the module of its name once something in it is needed."""

    def __init__(self, name: str) -> None:
        super().__init__(name)
        package, _, child = name.rpartition(".")
        setattr(importlib.import_module(package), child, self)
        sys.modules[name] = self

    def __getattr__(self, name: str) -> Any:
        self.withdraw()
        return getattr(importlib.import_module(self.__name__), name)

    def withdraw(self) -> None:
        if sys.modules.get(self.__name__) is self:
            del sys.modules[self.__name__]


def take_process() -> None:
    gc.disable()
    atexit.register(gc.freeze)


def load_command(name: str) -> Any:
    if gc.isenabled():  # the process is not ours
        return importlib.import_module(f"gpuclust.cli.{name}")
    stand_ins = [_StandIn(module) for module in POSTPONED if module not in sys.modules]
    command = importlib.import_module(f"gpuclust.cli.{name}")
    for module in stand_ins:
        module.withdraw()
    gc.freeze()
    gc.set_threshold(COLLECT_AFTER)
    gc.enable()
    return command
