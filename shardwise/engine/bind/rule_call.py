"""Writes out the call of a forward op's rule, which a first call would notice as a loop."""

from collections.abc import Callable
from functools import cache
from typing import Any

from shardwise.engine.bind.binding import ForwardBinding
from shardwise.engine.bind.freeze import tensor_of, tensors_of
from shardwise.engine.bind.instance import Form, flattened
from shardwise.engine.describe.description import Description
from shardwise.engine.describe.kernel import Kernel
from shardwise.engine.describe.tensor import Tensor
from shardwise.schema import Schema

__all__: list[str] = []

# From checked arguments: the description, and the tensors that the rule saw, flattened.
RuleCall = Callable[[tuple[Any, ...]], tuple[Description, list[Tensor], Form | None]]


def rule_call(schema: Schema, rule: Kernel[Any], binding: ForwardBinding) -> RuleCall:
    lines = [f"[{', '.join(f'a{at}' for at in range(len(schema.args)))}] = args"]
    tensors, is_single = [], []
    for at, argument in enumerate(schema.args):
        if argument.is_tensor:
            convert = "tensor_of" if argument.type == "Tensor" else "tensors_of"
            guard = f"if a{at} is not None: " * argument.optional
            lines.append(f"{guard}a{at} = {convert}({argument.name!r}, a{at})")
            tensors.append(f"a{at}")
            is_single += ["False"] if convert == "tensors_of" else [f"a{at}"] * argument.optional
    passed = [f"a{at}" for at in binding.positions]
    passed += [f"**{{{name!r}: a{at}}}" for name, at in binding.keywords]
    lines += [
        f"description, slots = rule.describe({', '.join(passed)}), [{', '.join(tensors)}]",
        f"if {' and '.join(is_single) or True}: return description, slots, None",
        "return description, *flattened(slots)",
    ]
    return _maker("\n        ".join(lines))(rule)


@cache
def _maker(body: str) -> Callable[[Kernel[Any]], RuleCall]:
    names: dict[str, Any] = {f.__name__: f for f in (flattened, tensor_of, tensors_of)}
    exec(f"def make(rule):\n    def call(args):\n        {body}\n    return call", names)
    return names["make"]  # type: ignore[no-any-return]
