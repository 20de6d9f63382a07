"""What the stages hand to each other: an entry as written, then linked, then bound."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from shardwise.engine import Kernel
from shardwise.schema import Schema

from .diagnostics import Text
from .parse.signature import Signature

Prepared = TypeVar("Prepared")


@dataclass(frozen=True)
class Entry:
    """One item of a YAML file. The texts are kept so that later stages can point at them."""

    name: Text
    schema: Schema
    signature: Signature
    is_valid: bool  # if not, its faults are reported and the schema may lack parts
    is_backward: bool
    rule: Text | None  # a rule's name, or factor notation
    backward: Text | None
    forward: Text | None
    forward_signature: Signature | None
    torch_op: Text | None
    is_replicated: bool = False  # it is meant to have no rule


@dataclass(frozen=True)
class LinkedEntry:
    entry: Entry
    forward: str | None  # the op that this one is the gradient of, if the link holds


@dataclass(frozen=True)
class BoundOp:
    """All that the templates know of an op."""

    schema: Schema
    forward: str | None
    rule: str | None  # as the YAML gives it, even if no kernel serves it
    kernel: Kernel[Any] | None
    is_notation: bool
    has_reverse: bool

    @property
    def name(self) -> str:
        return self.schema.name


@dataclass(frozen=True)
class Selection(Generic[Prepared]):
    """What a target's emitter hands to templates."""

    ops: list[Prepared]
    left_out: dict[str, str]  # the other ops' names, each with the cause
