"""Loads a library of rules into Paddle, and answers each line of calls, in JSON.

It is a process of its own, so that a crash fails a test, and Paddle's registry stays as it was.
"""

import ctypes
import json
import re
import sys

import paddle
from paddle.base import core
from paddle.distributed.auto_parallel.static.dist_attribute import DistTensorSpec, TensorDistAttr

KINDS = {"SUM": "sum", "MAX": "max", "MIN": "min", "PRODUCT": "prod", "AVG": "avg"}
KINDS |= {"ANY": "any", "ALL": "all"}  # in the order of ReduceType


def to_paddle(value):
    if value is None:
        return DistTensorSpec()
    if isinstance(value, list):
        return [to_paddle(item) for item in value]
    if not isinstance(value, dict):
        return value
    if "dtype" in value:
        return getattr(paddle, value["dtype"])
    attr, mesh = TensorDistAttr(), paddle.distributed.ProcessMesh(value["mesh"])
    attr.process_mesh, attr.multi_dims_mapping = mesh, value["dims"]
    for axis, factor in value.get("split", {}).items():
        attr._set_split_factor(int(axis), factor)
    for axis, kind in value["partial"].items():
        given = DistTensorSpec(value["shape"], attr), int(axis), [*KINDS.values()].index(kind)
        attr = core.get_phi_spmd_rule("make_partial").infer_forward(*given)[1][0]
    return DistTensorSpec(value["shape"], attr)


def from_paddle(attr):
    if isinstance(attr, list | tuple):
        return [from_paddle(item) for item in attr]
    if attr == TensorDistAttr():
        return None
    partial = re.findall(r"Partial\(dims:(\d+), (\w+)\)", str(attr))
    assert {int(axis) for axis, _ in partial} == attr._partial_dims()
    return {"dims": attr.multi_dims_mapping, "partial": {a: KINDS[kind] for a, kind in partial}}


def answer(name, method, arguments):
    infer = getattr(core.get_phi_spmd_rule(name), method)
    arguments = to_paddle(arguments)
    try:
        return from_paddle(infer(*arguments))
    except ValueError as error:
        return str(error)


if __name__ == "__main__":
    paddle.disable_signal_handler()
    ctypes.CDLL(sys.argv[1], ctypes.RTLD_GLOBAL)
    for line in sys.stdin:
        print(json.dumps([answer(*question) for question in json.loads(line)]), flush=True)
