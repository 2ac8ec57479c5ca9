"""The rows of the model: a module for each area, with a function ``rows() -> list[Row]``."""
