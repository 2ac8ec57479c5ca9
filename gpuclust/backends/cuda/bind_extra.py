"""Binds one area's primitives to the back end."""

from gpuclust.backends.cuda import columns, paired


class ExtraPrimitives:
    paired_distances = paired.paired_distances
    fold_rows = columns.fold_rows
    first_upset = columns.first_upset
