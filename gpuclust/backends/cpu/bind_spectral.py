"""Binds one area's primitives to the back end."""

from gpuclust.backends.cpu import blocks


class SpectralPrimitives:
    block_memory = staticmethod(blocks.block_memory)
    sparse_product = staticmethod(blocks.sparse_product)
    block_gram = staticmethod(blocks.block_gram)
    block_update = staticmethod(blocks.block_update)
    sample_links = staticmethod(blocks.sample_links)
