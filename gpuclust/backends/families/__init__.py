"""The fused kernels that only one family of methods needs, with a module for each family.

A module here holds a protocol, its records, and a function that returns a back end's kernels as
that protocol. The modules of the same name in ``cpu/`` and ``cuda/`` implement it.
"""
