"""Binds one area's primitives to the back end."""

from gpuclust.backends.cpu import columns, paired


class ExtraPrimitives:
    paired_distances = staticmethod(paired.paired_distances)
    fold_rows = staticmethod(columns.fold_rows)
    first_upset = staticmethod(columns.first_upset)
