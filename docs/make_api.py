"""Write api.md from the package's signatures and docstrings: ``python docs/make_api.py``."""

import inspect
from pathlib import Path

import gpuclust

PAGE = Path(__file__).with_name("api.md")
INTRODUCTION = """# API reference

Every public name, with its parameters. `help(name)` describes each parameter and attribute.
"""


def entry(name: str, value: object) -> str:
    summary = " ".join((inspect.getdoc(value) or "").split("\n\n")[0].split())
    if inspect.isclass(value) and not hasattr(value, "fit"):
        return f"### {name}\n\n{summary}\n"
    signature = inspect.signature(value)
    bare = [p.replace(annotation=p.empty) for p in signature.parameters.values()]
    call = signature.replace(parameters=bare, return_annotation=signature.empty)
    return f"### {name}\n\n{summary}\n\n`{name}{call}`\n"


def page() -> str:
    names = {name: getattr(gpuclust, name) for name in gpuclust.__all__}
    sections = {
        "Estimators": {n: v for n, v in names.items() if hasattr(v, "fit") and inspect.isclass(v)},
        "Functions": {n: v for n, v in names.items() if inspect.isfunction(v)},
        "Errors": {"DeviceError": gpuclust.DeviceError},
    }
    for name, module in names.items():
        if inspect.ismodule(module):
            sections[f"gpuclust.{name}"] = {n: getattr(module, n) for n in module.__all__}
    parts = [INTRODUCTION]
    for title, members in sections.items():
        parts += [f"## {title}\n", *(entry(name, value) for name, value in members.items())]
    return "\n".join(parts)


if __name__ == "__main__":
    PAGE.write_text(page(), "utf-8")
