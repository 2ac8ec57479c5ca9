"""The promise of ``docs/reproducibility.md``, as seeded properties of everything public.

`cases` draws calls on awkward `inputs`, and `properties` says what must not change their results.
The tests try a few seeds of each. To try many, or to repeat a failure::

    python -m tests.promise --help
"""
