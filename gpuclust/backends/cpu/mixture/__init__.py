"""The fused pass of soft clustering. `backends.families.mixture` defines its arithmetic."""

from gpuclust.backends.cpu.mixture.passes import soft_labels, soft_moments

__all__ = ["soft_labels", "soft_moments"]
