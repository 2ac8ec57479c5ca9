"""Choosing k: `choose` drives, `methods` fit, `gap` compares with noise and `pick` concludes."""
