"""The CUDA back end's primitives for data that it cannot hold whole."""

from gpuclust.backends.cuda import stream


class ScalePrimitives:
    on_host = False
    ran_short = stream.ran_short
    stream = stream.stream
