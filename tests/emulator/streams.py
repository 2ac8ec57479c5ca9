"""As much of CuPy's streams, events and pinned memory as `stream.Lane` uses.

An upload poisons its target when it is queued, and arrives only once something waits for it. So a
kernel that reads a chunk too early, or keeps it too long, gets garbage.
"""

import types

import numpy as np

from tests.emulator import arrays


class Stream:
    def __init__(self, driver):
        self.driver, self.queued = driver, []

    def upload(self, target, source):
        self.driver.counts["streamed bytes"] += source.nbytes
        arrays.traffic["bus bytes"] += source.nbytes
        self.driver.copies.append(("upload", id(self)))
        target.view(np.uint8)[...] = 0xFF
        self.queued.append((target, source))

    def run(self):
        while self.queued:
            np.copyto(*self.queued.pop(0))

    def synchronize(self):
        self.driver.copies.append(("host waits", id(self)))
        self.run()

    def wait_event(self, event):
        event.stream.run()


class Event:
    def __init__(self, disable_timing):
        self.stream = None

    def record(self, stream):
        self.stream = stream


def cupy(driver):
    """The module, for one lane of `driver`. Its `copies` lists uploads and the host's waits."""
    cuda = types.SimpleNamespace(
        Stream=lambda non_blocking: Stream(driver),
        Event=Event,
        Device=lambda index: driver.active(),
        alloc_pinned_memory=bytearray,
        get_current_stream=lambda: Stream(driver),
    )
    return types.SimpleNamespace(cuda=cuda, empty=driver.xp.empty)
