"""Paddle's SPMD rule API, answered by shardwise's rules. Paddle itself is never imported."""

from shardwise.compat.paddle.attributes import DistTensorSpec, TensorDistAttr
from shardwise.compat.paddle.process_mesh import ProcessMesh
from shardwise.compat.paddle.spmd_rule import SpmdRule, contains_spmd_rule, get_phi_spmd_rule

__all__ = [
    "DistTensorSpec",
    "ProcessMesh",
    "SpmdRule",
    "TensorDistAttr",
    "contains_spmd_rule",
    "get_phi_spmd_rule",
]
