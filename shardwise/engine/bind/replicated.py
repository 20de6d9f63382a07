"""The default for an op without a rule: every tensor whole on every device."""

from collections.abc import Sequence
from typing import Any

from shardwise.dtypes import UNKNOWN
from shardwise.engine.bind.binding import roles_of
from shardwise.mesh import Mesh
from shardwise.schema import Output, Schema

__all__: list[str] = []

# Paddle's shape functions that give each output the shape and dtype of one parameter, in order.
_COPYING = (
    "UnchangedInferMeta",
    "UnchangedMultiInferMeta",
    "GeneralUnaryGradInferMeta",
    "GeneralBinaryGradInferMeta",
    "GeneralTernaryGradInferMeta",
    "GeneralQuaternaryGradInferMeta",
    "GeneralQuinaryGradInferMeta",
)


def replicated(value: Any) -> Any:
    if isinstance(value, tuple):
        return tuple(map(replicated, value))
    return None if value is None else value.replicated()


def replicated_outputs(schema: Schema, args: Sequence[Any], mesh: Mesh) -> list[Any]:
    """An output's shape is known only where the YAML ties it to an input's. It is never guessed."""
    given = {argument.name: value for argument, value in zip(schema.args, args)}
    types = {argument.name: argument.type for argument in schema.args}
    models = _models(schema)
    unknown = mesh.tensor(None, dtype=UNKNOWN)
    outputs: list[Any] = []
    for output in schema.outputs:
        model = models.get(output.name, "")
        if types.get(model) == output.type:
            outputs.append(replicated(given[model]))
        elif output.type == "Tensor":
            outputs.append(unknown)
        else:
            length = _length(output, given)
            outputs.append(None if length is None else (unknown,) * length)
    return outputs


def _models(schema: Schema) -> dict[str, str]:
    """For each output that is shaped like an input, that input."""
    models = {}
    if schema.infer_meta in _COPYING:
        parameters = schema.infer_meta_params or [argument.name for argument in schema.args]
        copied = schema.outputs if "General" in schema.infer_meta else schema.outputs[:1]
        models = {output.name: parameter for output, parameter in zip(copied, parameters)}
    for output, role in zip(schema.outputs, roles_of(schema)[1]):
        if role.kind == "input_grad":
            models[output.name] = schema.forward_args[role.position]
    return models


def _length(output: Output, given: dict[str, Any]) -> int | None:
    """The length of a list output, where the YAML writes it as `num` or `x.size()`."""
    text = (output.length or "").strip()
    value = given.get(text.removesuffix(".size()"))
    if text.endswith(".size()"):
        return len(value) if isinstance(value, tuple) else None
    return value if isinstance(value, int) and 0 <= value <= _MAX_LENGTH else None


_MAX_LENGTH = 1 << 20
