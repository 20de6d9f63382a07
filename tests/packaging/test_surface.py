"""A program written against a release keeps working, so the public surface may only grow.

After adding to it, record the additions with `python -m tests.packaging.test_surface`.
"""

import inspect
from importlib import import_module
from pathlib import Path

import pytest

RECORD = Path(__file__).with_name("surface.txt")
NEEDS = {
    **dict.fromkeys(("", ".ops", ".reverse", ".registry", ".engine", ".schema", ".rules"), "sys"),
    **dict.fromkeys((".resharding", ".compat.paddle", ".plan", ".plan.report"), "sys"),
    **dict.fromkeys((".verify", ".verify.reference", ".plan.simulation"), "numpy"),
    **dict.fromkeys((".torch", ".plan.frontend", ".exchange.dtensor"), "torch"),
    ".generator": "jinja2",
    ".exchange.jax": "jax",
    ".exchange.paddle": "paddle",
}


def parameters(value):
    if not inspect.isfunction(value):
        return []
    marks = {inspect.Parameter.KEYWORD_ONLY: "="}
    return [p.name + marks.get(p.kind, "") for p in inspect.signature(value).parameters.values()]


def surface(module_name):
    """Each public name, with its parameters. A keyword-only one ends in "="."""
    module = import_module(module_name)
    # In a checkout, the generated modules are re-exported without their `__all__`.
    names = (
        getattr(module, "__all__", None)
        or import_module(module_name.replace("shardwise", "generated")).__all__
    )
    found = {}
    for name in names:
        value = getattr(module, name)
        found[f"{module_name}:{name}"] = parameters(value)
        for member, method in vars(value).items() if inspect.isclass(value) else ():
            if not member.startswith("_") or (member == "__init__" and inspect.isfunction(method)):
                found[f"{module_name}:{name}.{member}"] = parameters(
                    getattr(method, "__func__", method)
                )
    return found


@pytest.mark.parametrize("suffix", NEEDS)
def test_nothing_public_is_removed_renamed_or_reordered(suffix):
    pytest.importorskip(NEEDS[suffix])
    now = surface(f"shardwise{suffix}")
    lines = [line.split() for line in RECORD.read_text(encoding="utf-8").splitlines()]
    recorded = {name: words for name, *words in lines if name.startswith(f"shardwise{suffix}:")}
    assert recorded
    for name, words in recorded.items():
        positional = [word for word in words if not word.endswith("=")]
        assert now[name][: len(positional)] == positional, name
        assert set(words) <= set(now[name]), name


if __name__ == "__main__":
    everything = {k: v for suffix in NEEDS for k, v in surface(f"shardwise{suffix}").items()}
    RECORD.write_text("".join(" ".join([k, *v]) + "\n" for k, v in sorted(everything.items())))
