"""Binds one area's primitives to the back end."""


class SpectralPrimitives:
    pass
