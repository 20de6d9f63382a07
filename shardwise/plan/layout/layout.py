"""A layout: a few annotations, by name pattern, from which the planner works out the rest."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from os import PathLike
from typing import Any

from shardwise.plan.layout.entries import SECTIONS, Contents, axis_names, entries_of
from shardwise.plan.layout.huggingface import hf_layout
from shardwise.plan.layout.reader import load_layout, parse_layout, shipped_names

__all__ = ["Layout"]


class Layout:
    """Annotations by name pattern. The keywords are the sections of a layout file."""

    def __init__(
        self,
        *,
        inputs: Mapping[str, Any] | None = None,
        parameters: Mapping[str, Any] | None = None,
        modules: Mapping[str, Mapping[str, Any]] | None = None,
        outputs: Mapping[str, Any] | None = None,
        tensors: Mapping[str, Any] | None = None,
        fully_shard: Mapping[str, str | Sequence[str]] | None = None,
        optional_axes: Sequence[str] = (),
    ) -> None:
        sections = dict(zip(SECTIONS, (inputs, parameters, modules, outputs, tensors, fully_shard)))
        self.name = "layout"
        self._entries = tuple(entries_of(sections, self.name))
        self._optional_axes = frozenset(axis_names(optional_axes, self.name))

    @staticmethod
    def load(source: str | PathLike[str]) -> Layout:
        """Read a layout file, or take a shipped layout by name, such as "tensor-parallel"."""
        return _assembled(load_layout(source))

    @staticmethod
    def parse(text: str, name: str = "layout") -> Layout:
        """Read a layout's YAML. Errors call it by `name`."""
        return _assembled(parse_layout(text, name))

    @staticmethod
    def shipped() -> tuple[str, ...]:
        """The names that `load` takes in place of a file."""
        return shipped_names()

    @staticmethod
    def from_hf(tp_plan: Mapping[str, str], ep_plan: Mapping[str, str] | None = None) -> Layout:
        """A Hugging Face model's plans, on the mesh axes `tp` and `ep`, with the batch on `dp`."""
        return _assembled(hf_layout(tp_plan, ep_plan or {}))

    def __repr__(self) -> str:
        return f"<Layout {self.name}: {len(self._entries)} annotations>"


def _assembled(contents: Contents) -> Layout:
    layout = Layout(optional_axes=contents.optional_axes)
    layout.name, layout._entries = contents.name, contents.entries
    return layout
