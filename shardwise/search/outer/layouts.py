"""The layouts that a mesh's candidates start from."""

from functools import cache
from os import PathLike, fspath
from typing import NamedTuple

from shardwise.cost.profile.profiler import data_axes
from shardwise.plan import Layout
from shardwise.search.inner.search import with_defaults
from shardwise.search.outer.limits import Limits

__all__: list[str] = []

FOUND = "found"


class Source(NamedTuple):
    """A layout, and how a command names it."""

    layout: Layout
    name: str
    text: str = ""

    @property
    def is_partial(self) -> bool:
        """Whether it is the user's own, which the inner search may add to."""
        return self.name not in (*Layout.shipped(), "hf")


def source_of(given: Layout | str | PathLike[str]) -> Source:
    if isinstance(given, Layout):
        return Source(given, given.name)
    return Source(Layout.load(given), fspath(given))


def shipped_for(axes: frozenset[str], has_experts: bool, limits: Limits) -> list[Source]:
    """For these mesh axes, besides dp and pp."""
    if not axes <= {"tp", "cp", "ep"} or len(axes) == 3:
        return []
    if "tp" not in axes:
        base = "expert-parallel" if "ep" in axes else "data-parallel"
        if "cp" not in axes:
            return [_shipped(base)]
        return [_with_context(base, "[dp, ep]") if "ep" in axes else _shipped("context-parallel")]
    if "cp" in axes:
        has_plain = "tensor-parallel" in limits.tensor_layouts
        return [_with_context("tensor-parallel", "dp")] if has_plain else []
    names = [] if "ep" in axes else list(limits.tensor_layouts)
    return [_shipped(name) for name in names + ["sequence-expert-parallel"] * has_experts]


@cache
def data_layout(axes: frozenset[str]) -> Layout:
    """It shards the data on dp, and on those of ep and cp that are given. The rest is open."""
    batch = "[dp, ep]" if "ep" in axes else "dp"
    rest = "{striped: cp}, ..." if "cp" in axes else "..."
    base = "extends: expert-parallel" if "ep" in axes else "optional_axes: [dp]"
    return Layout.parse(f'version: 1\n{base}\ninputs:\n  "*": [{batch}, {rest}]\n')


def with_batch(partial: Layout) -> Layout:
    """With the batch on dp, unless it says where the inputs are."""
    return partial if data_axes(partial) else with_defaults(partial, data_layout(frozenset()))


@cache
def _shipped(name: str) -> Source:
    return source_of(name)


@cache
def _with_context(base: str, batch: str) -> Source:
    text = f'version: 1\nextends: {base}\n\ninputs:\n  "*": [{batch}, {{striped: cp}}, ...]\n'
    name = f"context-{base}"
    return Source(Layout.parse(text, name), name, text)
