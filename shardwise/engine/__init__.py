"""The engine: what rules are written with, and what answers calls from them. It knows no op."""

import sys
from importlib import import_module

from shardwise.engine.bind.binding import BindingError, Role, roles_of
from shardwise.engine.bind.table import KernelTable
from shardwise.engine.describe.description import (
    AllReduce,
    AllToAll,
    Band,
    Carry,
    Contraction,
    Description,
    Out,
    Shard,
    Variant,
    commutes,
    linear,
    moves,
    opaque,
)
from shardwise.engine.describe.factors import (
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
from shardwise.engine.describe.kernel import Kernel, Parameter, rule
from shardwise.engine.describe.tensor import Tensor, broadcast
from shardwise.engine.dispatch.result import Result, Tensors
from shardwise.engine.dispatch.route import clear_caches
from shardwise.engine.op import Op
from shardwise.engine.record.expression import Expression, evaluate
from shardwise.engine.record.rule import (
    BoundContraction,
    BoundFactor,
    BoundInput,
    BoundOutput,
    BoundRule,
    Constraints,
    Linearity,
    LocalRule,
    Preferences,
)
from shardwise.engine.registry import Registry
from shardwise.engine.solve.local import Exchange, LocalCall, Routing
from shardwise.engine.solve.policy import Policy

__all__ = [
    "ONE",
    "AllReduce",
    "AllToAll",
    "Band",
    "BindingError",
    "BoundContraction",
    "BoundFactor",
    "BoundInput",
    "BoundOutput",
    "BoundRule",
    "Carry",
    "Constraints",
    "Contraction",
    "Description",
    "Dim",
    "Dims",
    "Exchange",
    "Expression",
    "Factor",
    "Kernel",
    "KernelTable",
    "Linearity",
    "LocalCall",
    "LocalRule",
    "Op",
    "Out",
    "Parameter",
    "Policy",
    "Preferences",
    "Registry",
    "Result",
    "Role",
    "Routing",
    "Shard",
    "Tensor",
    "Tensors",
    "Variant",
    "broadcast",
    "clear_caches",
    "commutes",
    "evaluate",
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

# Modules of release 0.1 that have moved into folders. Programs and pickles still name them.
for _folder, _names in {
    "describe": "description factors kernel tensor",
    "bind": "binding table",
    "solve": "local policy",
    "dispatch": "call result route",
}.items():
    for _name in _names.split():
        globals()[_name] = import_module(f"{__name__}.{_folder}.{_name}")
        sys.modules[f"{__name__}.{_name}"] = globals()[_name]
