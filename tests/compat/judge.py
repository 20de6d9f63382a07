"""Says whether an answer of Paddle's or ours is sound, by running the op on simulated devices."""

from math import prod

from shardwise import ShardingError, registry
from shardwise.compat.paddle.entries import find_entry
from shardwise.compat.paddle.families import BINARY, UNARY
from shardwise.compat.paddle.translation import infer
from shardwise.sim.labels import labelled
from shardwise.sim.references import find_reference
from shardwise.verify import check_answer
from tests.compat.cases import decoded

# What a device may do besides running the plain op. Squeezing to the local shape counts as a local
# shape attribute, whether it drops some axes ("axis") or none ("unchanged").
VARIANTS = ("shifted_ids", "sharded_classes", "unchanged")
LOCAL_ATTRIBUTES = ("shape", "target_shape", "axis", "start_index")

_KINDS = {"amax": "max", "amin": "min", "mean": "avg", "mean_all": "avg"} | {
    kind: kind for kind in ("max", "min", "prod", "any", "all")
}


class Unjudged(Exception):
    """The call is too large to simulate, or is of a rule that stands for no op."""


def fault(case, answer, most_elements=300_000):
    """What is wrong with an answer, or None.

    An answer does not tell the kind of a partial. It is taken to be ours where we have one, or
    else the op's own if the op makes it, or else a sum.
    """
    entry = find_entry(case["rule"])
    signature = entry.forward if case["direction"] == "forward" else entry.backward
    result = infer(signature, decoded(case["args"], case["mesh"]))[1]
    op = result._call.op
    if find_reference(op.name) is None:
        raise Unjudged
    arguments = dict(zip([argument.name for argument in op.schema.args], result._call.args))
    arguments |= {name: _typed(op, name, spec) for name, spec in result.inputs._asdict().items()}
    tensors = labelled(result.inputs) | labelled(result.outputs)
    if any(prod(spec.shape) > most_elements for spec in tensors.values()):
        raise Unjudged
    is_made = case["direction"] == "forward" and op.forward is None
    kind = _KINDS.get(op.name, "sum") if is_made else "sum"
    reported = [name for name in signature.inputs if name not in signature.unreported]
    outputs = result.outputs._asdict()
    is_flat = type(outputs[signature.outputs[0]]) is tuple and not signature.nests_outputs
    try:
        for name, placed in zip(reported, answer["inputs"], strict=True):
            arguments[name] = _as_placed(arguments[name], placed, "sum")
        promised = {
            name: _as_placed(outputs[name], placed, kind)
            for name, placed in zip(
                signature.outputs, [answer["outputs"]] if is_flat else answer["outputs"]
            )
            if outputs.get(name)
        }
    except ValueError as error:
        return f"malformed: {error}"
    if kind in ("max", "min") and _leaves_a_device_empty(arguments["x"], arguments["axis"]):
        return "Paddle's kernel refuses an empty shard, although the reference does not"
    op, arguments = _own_op(case["rule"], op, arguments)
    variants = (*VARIANTS, "slices") if "batch_norm" in op.name else VARIANTS
    return check_answer(
        op, arguments, promised, variants=variants, local_attributes=LOCAL_ATTRIBUTES
    )


def _leaves_a_device_empty(x, axes):
    shape = x.local_shape(x.mesh.size - 1)
    return any(shape[axis] == 0 for axis in axes or range(x.ndim))


def _own_op(rule, op, arguments):
    """The drop-in answers for a whole family with one op; the judge takes the one that is named."""
    if rule in (*UNARY, *BINARY) and rule in registry.names():
        own = registry.get(rule)
        tensors = dict(zip(own._tensor_names, arguments.values()))
        tensors = {name: _typed(own, name, spec) for name, spec in tensors.items()}
        try:
            if own(**tensors).outputs._fields == ("out",):
                return own, tensors
        except (TypeError, ShardingError):
            pass  # it needs attributes that the rule is not told
    return op, arguments


def _typed(op, name, spec):
    """Paddle's specs have no dtype, but some tensors must hold integers."""
    if type(spec) is tuple:
        return [_typed(op, name, item) for item in spec]
    references = [find_reference(each.name) for each in (op, op.forward) if each]
    declared = [each.values[name].dtype for each in references if name in each.values]
    if name in ("indices", "scatter_index", "expert_id") or op.name.startswith("bitwise"):
        declared = ["int64"]
    return spec and spec.replace(dtype=declared[0] if declared else "float32")


def _as_placed(spec, placed, kind):
    if isinstance(spec, list | tuple):
        return [_as_placed(*pair, kind) for pair in zip(spec, placed, strict=True)]
    return spec and spec.replace(
        dims=[[f"d{axis}" for axis in axes] for axes in placed["dims"]],
        partial={f"d{axis}": spec.partial.get(f"d{axis}", kind) for axis in placed["partial"]},
    )
