"""Ops that mark, in an exported program, what the export has no place for."""

import json
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from shardwise.frontend.program import Block, Call, Program, Ref, Source

__all__: list[str] = []

KEPT = "kept:"  # labels a tensor that the module stores in Python

_CAPTURED, _KEEP = "shardwise.captured.default", "shardwise.keep.default"
_CALL = "Tensor[] inputs, str name, int python_call, bool elementwise"


def described(tensors: Sequence[Tensor]) -> str:
    return json.dumps([(x.shape, str(x.dtype).split(".")[1], str(x.device)) for x in tensors])


def _made(results: str) -> list[Tensor]:
    return [
        torch.empty(shape, dtype=getattr(torch, dtype), device=device)
        for shape, dtype, device in json.loads(results)
    ]


def _marker(name: str, schema: str, results: Any) -> Any:
    """Only ever traced, so it needs no more than the shapes of its results."""
    op = torch.library.custom_op(f"shardwise::{name}", results, mutates_args=(), schema=schema)
    op.register_fake(results)
    return op


# A tensor that the module finds in Python: an attribute, a global or a variable of a closure.
captured = _marker(
    "captured",
    "(str name, str results, bool trainable) -> Tensor",
    lambda name, results, trainable: _made(results)[0],
)
keep = _marker("keep", "(Tensor x, str label) -> Tensor", lambda x, label: torch.empty_like(x))
python_call = _marker(
    "python_call", f"({_CALL}, str results) -> Tensor[]", lambda *given: _made(given[-1])
)
gradient_hook = _marker(
    "gradient_hook", f"({_CALL}) -> Tensor", lambda inputs, *_: torch.empty_like(inputs[0])
)


def with_markers_resolved(program: Program) -> Program:
    """Captured tensors become sources, and kept ones outputs."""
    sources, outputs = list(program.sources), dict(program.outputs)

    def resolved(calls: Sequence[Call]) -> tuple[Call, ...]:
        others = []
        for call in calls:
            given = call.arguments
            if call.op == _CAPTURED:
                [ref] = call.results
                assert isinstance(ref, Ref)
                sources.append(Source(ref, "constant", given["name"], given["trainable"]))
            elif call.op == _KEEP:
                outputs[given["label"]] = given["x"]
            else:
                blocks = {
                    name: block._replace(calls=resolved(block.calls))
                    for name, block in given.items()
                    if isinstance(block, Block)
                }
                others.append(call._replace(arguments={**given, **blocks}))
        return tuple(others)

    calls = resolved(program.calls)
    return program._replace(sources=tuple(sources), calls=calls, outputs=outputs)
