"""Runs an op's rule, and poses the forward, reverse or gradient problem from its description."""

from collections.abc import Sequence
from typing import Any

from shardwise.engine.binding import ForwardBinding, GradientBinding, Role
from shardwise.engine.description import Carry, Description, Out
from shardwise.engine.factors import factors_of
from shardwise.engine.kernel import Kernel
from shardwise.engine.problem import (
    IGNORED,
    READ,
    REPLICATED,
    SLICED,
    UNREAD,
    Operand,
    Problem,
    Product,
    flattened,
)
from shardwise.engine.tensor import Tensor
from shardwise.errors import ShardingError
from shardwise.mesh import Mesh
from shardwise.schema import Schema
from shardwise.spec import LINEAR_KINDS, TensorSpec

__all__: list[str] = []

_FLOAT = Tensor("", (), "float32")  # whose dtype the outputs of an op without inputs have


def forward_problem(
    schema: Schema,
    kernel: Kernel[Any],
    binding: ForwardBinding,
    args: tuple[Any, ...],
    mesh: Mesh,
    direction: str = "forward",
) -> Problem:
    seen, tensor_positions = _as_the_rule_sees(schema, args)
    passed = map(seen.__getitem__, binding.positions)
    if binding.keywords:
        description = kernel.describe(*passed, **{n: seen[at] for n, at in binding.keywords})
    else:
        description = kernel.describe(*passed)
    if len(description.outputs) < len(schema.outputs):
        raise ShardingError(f"{kernel} must describe each of its outputs: {kernel.outputs}")
    inputs = [_inputs(seen[at], args[at], description) for at in tensor_positions]
    dtype = next(filter(None, description.inputs), _FLOAT).dtype
    outputs = [
        _products(output.name, described, dtype)
        for output, described in zip(schema.outputs, description.outputs)
    ]
    if schema.infer_meta and schema.infer_meta in kernel.dtypes:
        outputs[0].dtype = kernel.dtypes[schema.infer_meta]
    return Problem(direction, description, mesh, inputs, outputs)


def listen_to_outputs(problem: Problem, schema: Schema, wanted: tuple[Any, ...]) -> None:
    """Turn a forward problem into the reverse one."""
    problem.voters = flattened(
        [
            _outputs_as_operands(output.name, specs, described, READ)
            for output, specs, described in zip(schema.outputs, wanted, problem.description.outputs)
        ]
    )
    problem.carries = problem.priority = ()
    # Forward inference could not arrive at a sharding that no input holds.
    held = {
        factor
        for operand in problem.operands
        if operand.use is not SLICED
        for factor in factors_of(operand.dims)
    }
    problem.blocked = [
        factor
        for voter in problem.voters
        for factor in factors_of(voter.dims)
        if factor not in held
    ]


def gradient_problem(
    schema: Schema, binding: GradientBinding, args: tuple[Any, ...], mesh: Mesh
) -> Problem:
    seen, tensor_positions = _as_the_rule_sees(schema, args)
    known = _forward_call(binding, seen)
    description = binding.describe(**_keywords(binding, known))
    inputs, gradients = [], []
    for at in tensor_positions:
        name, role = schema.args[at].name, binding.roles[at]
        slot = _backward_operands(name, role, seen[at], args[at], description)
        for operand in flattened([slot]):
            if role.kind == "output_grad":
                gradients.append(operand)
            elif operand.use is READ and name in schema.no_need_buffer:
                operand.use = UNREAD
        inputs.append(slot)
    outputs = [
        _gradients(output.name, known.get(name), description)
        for output, name in zip(schema.outputs, binding.differentiated)
    ]
    problem = Problem("gradient", description, mesh, inputs, outputs)
    if not description.gradient_yields:
        # Gradients go first, and tensors whose data need not move go last.
        problem.voters = sorted(problem.voters, key=lambda o: (o not in gradients, o.use is UNREAD))
    problem.carries = [Carry([operand.key for operand in gradients], LINEAR_KINDS)]
    problem.priority = ()
    problem.variant = description.gradient_variant
    problem.blocked = description.gradient_whole
    return problem


def _as_the_rule_sees(schema: Schema, args: tuple[Any, ...]) -> tuple[list[Any], list[int]]:
    seen, tensor_positions = list(args), []
    for position, (name, kind, _, _) in enumerate(schema.args):
        if kind == "Tensor" or kind == "Tensor[]":
            tensor_positions.append(position)
            value = args[position]
            if isinstance(value, tuple):
                seen[position] = [_tensor(f"{name}[{at}]", item) for at, item in enumerate(value)]
            elif value is not None:
                seen[position] = _tensor(name, value)
    return seen, tensor_positions


def _tensor(name: str, spec: TensorSpec) -> Tensor:
    shape, layout = spec._key
    if shape is None:
        raise ShardingError(
            f"the shape of {name} is unknown; give it with {name}.replace(shape=...)"
        )
    return Tensor(name, shape, layout.dtype)


def _inputs(tensor: Any, spec: Any, description: Description) -> Any:
    """The operand of a forward input, which may be absent or a list."""
    if type(tensor) is not Tensor:
        return tensor and [_inputs(each, own, description) for each, own in zip(tensor, spec)]
    dims = description.inputs.get(tensor)
    if dims is None:
        return Operand(tensor.name, spec, (), REPLICATED, tensor)
    use = SLICED if tensor in description.sliced else READ
    return Operand(tensor.name, spec, dims, UNREAD if tensor in description.unread else use, tensor)


def _products(name: str, out: Out | Sequence[Out] | None, dtype: str) -> Any:
    if isinstance(out, Out):
        constant = out.never_partial or out.shape_only
        return Product(name, out.dims, out.dtype or dtype, constant, out.plus)
    if out is None:
        return None
    return [_products(f"{name}[{at}]", item, dtype) for at, item in enumerate(out)]


def _outputs_as_operands(
    name: str, specs: Any, out: Out | Sequence[Out] | None, shape_only_use: str
) -> Any:
    """Forward outputs, or their gradients, that a call is given."""
    if specs is None:
        return None
    if isinstance(specs, tuple):
        outs: Any = out or ()
        if len(specs) != len(outs):
            raise ShardingError(f"{name} has {len(specs)} tensors, but the op gives {len(outs)}")
        return [
            _outputs_as_operands(f"{name}[{at}]", spec, item, shape_only_use)
            for at, (spec, item) in enumerate(zip(specs, outs))
        ]
    if not isinstance(out, Out) or out.is_opaque:
        return Operand(name, specs, (), REPLICATED, name)
    _tensor(name, specs)  # refuses an unknown shape
    return Operand(name, specs, out.dims, shape_only_use if out.shape_only else READ, name)


def _forward_call(binding: GradientBinding, seen: list[Any]) -> dict[str, Any]:
    """What a backward call tells of the forward one, by the kernel's names."""
    known: dict[str, Any] = {}
    for name, position in binding.seen_outputs:
        if known.get(name) is None:
            known[name] = _twin(seen[position])
    known.update({name: seen[position] for name, position in binding.sources.items()})
    for name, recover, needs in binding.recoveries:
        values = [known[need] for need in needs]
        known[name] = None if any(value is None for value in values) else _twin(recover(*values))
    return known


def _twin(value: Any) -> Any:
    """Descriptions tell tensors apart by identity, so one that stands for another is copied."""
    if isinstance(value, list):
        return [_twin(item) for item in value]
    return value.with_shape(value.shape) if isinstance(value, Tensor) else value


def _keywords(binding: GradientBinding, known: dict[str, Any]) -> dict[str, Any]:
    keywords = {}
    for parameter in binding.parameters:
        value = known.get(parameter.name)
        if value is not None or (parameter.optional and not parameter.has_default):
            keywords[parameter.name] = value
        elif not parameter.has_default:
            raise ShardingError(f"the shape of {parameter.name} is needed; give it or its gradient")
    return keywords


def _backward_operands(
    name: str, role: Role, tensors: Any, specs: Any, description: Description
) -> Any:
    if role.kind == "input":
        return _inputs(tensors, specs, description)
    return _outputs_as_operands(name, specs, description.outputs[role.position], IGNORED)


def _gradients(name: str, tensor: Any, description: Description) -> Any:
    if tensor is None:
        return None
    if isinstance(tensor, list):
        return [_gradients(f"{name}[{at}]", item, description) for at, item in enumerate(tensor)]
    dims = description.inputs.get(tensor)
    product = Product(name, tensor.whole_factors() if dims is None else dims, tensor.dtype)
    product.sliced = tensor in description.sliced
    if any(isinstance(out, Out) and out.plus is tensor for out in description.outputs):
        # An addend joins the output after the reduction, so every device has all its gradient.
        everything = [factor for dims in description.inputs.values() for factor in factors_of(dims)]
        product.spared = [factor for factor in everything if factor.reduction]
    return product
