"""The one line that gpuclust prints unasked."""

import functools
import logging


@functools.cache
def announce_compiling(target: str) -> None:
    """Say, once per process, why a call is slow."""
    message = (
        "gpuclust: compiling kernels for this %s; they are cached, so later runs start at once"
    )
    logging.getLogger("gpuclust").warning(message, target)
