"""The engine: what rules are written with, and what answers calls from them. It knows no op."""

from shardwise.engine.binding import BindingError, Role, roles_of
from shardwise.engine.description import (
    AllReduce,
    Carry,
    Description,
    Out,
    Shard,
    Variant,
    commutes,
    linear,
    moves,
    opaque,
)
from shardwise.engine.factors import (
    ONE,
    Dim,
    Dims,
    Factor,
    free,
    product,
    reduced,
    shape_of,
    size_of,
    whole,
)
from shardwise.engine.kernel import Kernel, Parameter, rule
from shardwise.engine.local import Exchange, LocalCall
from shardwise.engine.op import Op
from shardwise.engine.policy import Policy
from shardwise.engine.registry import Registry
from shardwise.engine.result import Result, Tensors
from shardwise.engine.route import clear_caches
from shardwise.engine.table import KernelTable
from shardwise.engine.tensor import Tensor, broadcast

__all__ = [
    "ONE",
    "AllReduce",
    "BindingError",
    "Carry",
    "Description",
    "Dim",
    "Dims",
    "Exchange",
    "Factor",
    "Kernel",
    "KernelTable",
    "LocalCall",
    "Op",
    "Out",
    "Parameter",
    "Policy",
    "Registry",
    "Result",
    "Role",
    "Shard",
    "Tensor",
    "Tensors",
    "Variant",
    "broadcast",
    "clear_caches",
    "commutes",
    "free",
    "linear",
    "moves",
    "opaque",
    "product",
    "reduced",
    "roles_of",
    "rule",
    "shape_of",
    "size_of",
    "whole",
]
