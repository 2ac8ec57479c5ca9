"""Binds one area's primitives to the back end."""


class MixturePrimitives:
    pass
