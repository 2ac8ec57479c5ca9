"""Choosing k. `choose` drives and `trials` fits. `gap` asks whether there are clusters, `stability`
how many, and `pick` concludes.
"""
