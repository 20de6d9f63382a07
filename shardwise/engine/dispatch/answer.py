"""Solves a checked call, and names its tensors."""

from typing import Any

from shardwise.engine.bind.instance import Instance, regrouped
from shardwise.engine.bind.replicated import replicated, replicated_outputs
from shardwise.engine.dispatch.call import CheckedCall
from shardwise.engine.dispatch.result import Result, Tensors
from shardwise.engine.solve.solver import solve

__all__: list[str] = []


def answer(call: CheckedCall, instance: Instance | None = None) -> Result[Any, Any]:
    """Without the call's `instance`, the rule is run afresh."""
    op = call.op
    inputs: Any
    outputs: Any
    if op.kernel is None:
        inputs = [replicated(call.args[position]) for position in op._tensor_positions]
        outputs = replicated_outputs(op.schema, call.args, call.mesh)
    else:
        instance = instance or op._run_rule(call.args)
        _, inputs, outputs = solve(call.problem(instance), call.policy)
        inputs = regrouped(inputs, instance.input_form)
        outputs = regrouped(outputs, instance.output_form)
    return Result(
        Tensors(zip(op._tensor_names, inputs)), Tensors(zip(op._output_names, outputs)), call
    )
