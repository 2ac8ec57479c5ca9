"""Fast clustering, with the same answer, bit for bit, on the GPU and the CPU."""

import lazy_loader

# Registers our threads with threadpoolctl.
from gpuclust.host import thread_limit as _thread_limit  # noqa: F401

__version__ = "0.3.0"

# The names in __init__.pyi load on first use, so that the command line starts quickly.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
