"""Binds the primitives of soft clustering to the back end."""

from gpuclust.backends.cpu import soft


class MixturePrimitives:
    soft_labels = staticmethod(soft.soft_labels)
    soft_moments = staticmethod(soft.soft_moments)
