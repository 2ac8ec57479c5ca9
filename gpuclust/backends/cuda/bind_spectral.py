"""Binds one area's primitives to the back end."""

from gpuclust.backends.cuda import blocks


class SpectralPrimitives:
    block_memory = blocks.block_memory
    sparse_product = blocks.sparse_product
    block_gram = blocks.block_gram
    block_update = blocks.block_update
    sample_links = blocks.sample_links
