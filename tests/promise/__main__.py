"""Try a property on many seeds, and print what breaks it."""

import argparse
import sys
import time
import traceback

import pytest

from gpuclust import backends
from tests import emulator
from tests.promise.cases import SIZES
from tests.promise.properties import PROPERTIES, check


def _card(patch):
    """The real one, or else the emulator."""
    try:
        return backends.cuda_backend()
    except backends.DeviceError:
        emulated = emulator.backend()
        patch.setattr(backends, "_probe", lambda process, index: emulated)
        return emulated


def main():
    parser = argparse.ArgumentParser("python -m tests.promise", description=__doc__)
    parser.add_argument("property", choices=PROPERTIES)
    parser.add_argument("subjects", nargs="*", help="by default, all that have the property")
    parser.add_argument("--size", choices=SIZES)
    parser.add_argument("--seeds", default="100-199", help="one, or a range such as the default")
    parser.add_argument("--seconds", type=float, default=600, help="start no seed after this")
    given = parser.parse_args()
    ends = [int(end) for end in given.seeds.split("-")]
    arguments = [_card(pytest.MonkeyPatch())] if given.property == "back_end" else []
    deadline, broken = time.monotonic() + given.seconds, 0
    for seed in range(ends[0], ends[-1] + 1):
        for name in given.subjects or PROPERTIES[given.property].subjects:
            try:
                check(given.property, name, seed, *arguments, size=given.size)
            except Exception as error:
                broken += 1
                traceback.print_exception(error, limit=None if len(ends) == 1 else 0)
        if time.monotonic() > deadline:
            break
    print(f"{broken} broken, in seeds {ends[0]} to {seed}")
    return bool(broken)


if __name__ == "__main__":
    sys.exit(main())
