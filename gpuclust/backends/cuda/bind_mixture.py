"""Binds the primitives of soft clustering to the back end."""

from gpuclust.backends.cuda import soft


class MixturePrimitives:
    soft_labels = soft.soft_labels
    soft_moments = soft.soft_moments
