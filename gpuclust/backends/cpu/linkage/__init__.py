"""Searching, merging and tabulating clusters."""
