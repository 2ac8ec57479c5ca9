"""The fused pass of soft clustering. `backends.soft` defines its arithmetic."""

from gpuclust.backends.cpu.soft.sweep import soft_labels, soft_moments

__all__ = ["soft_labels", "soft_moments"]
