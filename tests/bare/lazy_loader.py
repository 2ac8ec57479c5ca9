"""Stands in for lazy_loader under the GPU targets of the Makefile, on a machine that lacks it."""

import ast
import importlib
from pathlib import Path


def attach_stub(package, file):
    stub = ast.parse(Path(file).with_suffix(".pyi").read_text())
    imports = (node for node in stub.body if isinstance(node, ast.ImportFrom))
    homes = {alias.name: node.module for node in imports for alias in node.names}

    def load(name):
        if name not in homes:
            raise AttributeError(f"No {package} attribute {name}")
        module = importlib.import_module(f"{package}.{homes[name] or name}")
        return getattr(module, name) if homes[name] else module

    return load, lambda: sorted(homes), sorted(homes)
