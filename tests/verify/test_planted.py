"""Wrong rules for built-in ops. The verifier must catch each, by the check that is named."""

import pytest

from shardwise import ShardingError, registry
from shardwise.engine import (
    Kernel,
    Op,
    Out,
    Result,
    Tensors,
    commutes,
    free,
    linear,
    reduced,
)
from shardwise.spec import trusted_spec
from shardwise.verify import verify_ops

PLANTED = {}


def planted(name, check="sound"):
    """The function gets the right rule's description and arguments, and gives a wrong one."""

    def register(spoil):
        PLANTED[spoil.__name__] = (name, spoil, check)

    return register


def spoiled(name, spoil):
    op = registry.get(name)
    right = op.kernel

    def spoiling(describe):
        return lambda *args, **keywords: spoil(describe(*args, **keywords), *args, **keywords)

    kernel = Kernel(
        spoiling(right.describe),
        right.names,
        outputs=" ".join(right.outputs),
        recover=right.recover,
        dtypes=right.dtypes,
        parameters=right.parameters,
    )
    return Op(op.schema, op.rule, kernel, op.forward)


def swapped(description, change):
    """The description with each factor replaced by `change(factor)`."""
    new = {}

    def dim(old):
        if isinstance(old, tuple):
            return tuple(map(dim, old))
        return new.setdefault(old, change(old))

    return description._replace(
        inputs={x: list(map(dim, dims)) for x, dims in description.inputs.items() if x},
        outputs=[out._replace(dims=list(map(dim, out.dims))) for out in description.outputs],
    )


def all_free(description):
    return swapped(description, lambda factor: free(factor.size))


def reducing_by(kind, description):
    kept = description.outputs[0].dims
    return swapped(description, lambda f: f if f in kept else reduced(f.size, kind))


@planted("matmul")
def dropped_partial(right, *_, **__):
    return all_free(right)


@planted("relu")
def partial_through_a_nonlinear_op(right, x, *_):
    return right._replace(carries=[linear(x)])


@planted("softmax")
def sharded_softmax_axis(right, *_):
    return all_free(right)


@planted("cumsum")
def sharded_scan_axis(right, *_):
    return all_free(right)


@planted("gather")
def global_indices_into_a_shard(right, *_):
    return all_free(right)


@planted("max")
def maximum_as_a_sum(right, *_, **__):
    return reducing_by("sum", right)


@planted("p_norm")
def norms_added_up(right, *_, **__):
    return reducing_by("sum", right)


@planted("linear_v2")
def bias_added_on_every_device(right, *_, **__):
    return right._replace(outputs=[right.outputs[0]._replace(plus=None)])


@planted("scale")
def constant_added_on_every_device(right, x, *_):
    return right._replace(carries=[linear(x)])


@planted("add")
def whole_addend_beside_a_partial_one(right, x, y, **_):
    return right._replace(carries=[linear(x)])


@planted("multiply")
def product_of_two_partials(right, x, y, **_):
    return right._replace(carries=[linear(x, y)])


@planted("cast")
def summands_truncated_one_by_one(right, x, *_):
    return right._replace(carries=[linear(x)])


@planted("scale")
def maximum_through_a_change_of_sign(right, x, scale, bias, *_):
    return right._replace(carries=[commutes("max", x)])


@planted("reshape")
def global_shape_on_a_device(right, *_):
    return right._replace(local=None)


@planted("embedding")
def ids_not_shifted(right, *_):
    return right._replace(variant=None)


@planted("embedding")
def ids_shifted_alike_on_every_device(right, *_):
    return right._replace(variant=right.variant._replace(parameters=lambda shard: {"start": 0}))


@planted("c_softmax_with_cross_entropy")
def all_reduce_left_unlisted(right, *_, **__):
    return right._replace(variant=right.variant._replace(all_reduces=right.variant.all_reduces[:1]))


@planted("experts")
def combine_left_unlisted(right, *_):
    return right._replace(variant=right.variant._replace(all_to_alls=right.variant.all_to_alls[:1]))


@planted("grouped_matmul")
def groups_not_shifted(right, *_):
    return right._replace(local=None)


@planted("batch_norm")
def scale_not_sliced(right, *_, **__):
    return right._replace(inputs=dict([next(iter(right.inputs.items()))]), sliced=())


@planted("dropout")
def same_random_numbers_on_every_device(right, x, *_):
    return right._replace(noise=x.whole_factors())


@planted("multiply")
def operand_said_to_be_unread(right, x, y, **_):
    return right._replace(unread=[y])


@planted("transpose")
def axes_not_permuted(right, x, perm):
    return right._replace(outputs=[Out(right.inputs[x])])


@planted("argmax")
def indices_said_to_be_floats(right, *_):
    return right._replace(outputs=[right.outputs[0]._replace(dtype="float32")])


@planted("max_grad")
def ties_counted_per_shard(right, **_):
    return right._replace(gradient_whole=(), gradient_variant=None)


@planted("sum", "total")
def negative_axis_refused(right, x, axis, *_, **__):
    if any(each < 0 for each in axis):
        raise ShardingError("axis must not be negative")
    return right


@pytest.mark.parametrize("kind", PLANTED)
def test_a_wrong_rule_is_caught(kind):
    name, spoil, check = PLANTED[kind]
    faults = verify_ops([spoiled(name, spoil)]).faults
    assert check in [fault.check for fault in faults]
    assert all(fault.answer for fault in faults if check != "total")  # no slip in the planting


def test_planting_nothing_leaves_a_sound_rule():
    assert not verify_ops([spoiled("softmax", lambda right, *_: right)]).faults


# No description makes the engine give the answers below, so they are planted in the op itself.


def copied(kind, name):
    op = registry.get(name)
    return kind(op.schema, op.rule, op.kernel, op.forward)


def changed(result, inputs=None, outputs=None):
    return Result(
        Tensors((inputs or result.inputs._asdict()).items()),
        Tensors((outputs or result.outputs._asdict()).items()),
        result._call,
    )


class TakesShardsForEven(Op):
    def infer(self, args, *rest):
        x, *attributes = args
        padded = x.replace(shape=[size * 12 if size > 1 else size for size in x.shape])
        even = super().infer([padded, *attributes], *rest)
        out = even.outputs.out.replace(shape=super().infer(args, *rest).outputs.out.shape)
        return changed(even, {"x": even.inputs.x.replace(shape=x.shape)}, {"out": out})


class LeavesGradientsUnsummed(Op):
    def infer(self, args, *rest):
        right = super().infer(args, *rest)
        pending = right.inputs.out_grad.partial
        outputs = {k: spec.replace(partial=pending) for k, spec in right.outputs._asdict().items()}
        return changed(right, outputs=outputs)


class ShardsAndSumsOnOneAxis(Op):
    def infer(self, args, *rest):
        right = super().infer(args, *rest)
        out, pending = right.outputs.out, tuple(args[0].partial.items())
        both = trusted_spec(out.mesh, out.shape, out.cuts, pending, out.dtype)
        return changed(right, outputs={"out": both}) if any(out.cuts) else right


class DropsAMeshAxisEachTime(Op):
    def infer(self, args, *rest):
        (x,) = args
        return super().infer([x.replace(dims=[axes[:-1] for axes in x.dims])], *rest)


class CopiesTheWantedOutput(Op):
    def infer_reverse(self, args, outputs, *rest):
        return changed(super().infer_reverse(args, outputs, *rest), outputs={"out": outputs[0]})


@pytest.mark.parametrize(
    ("kind", "name", "check", "direction"),
    [
        pytest.param(TakesShardsForEven, "mean", "sound", "forward", id="uneven average"),
        pytest.param(TakesShardsForEven, "flatten", "sound", "forward", id="uneven reshape"),
        pytest.param(LeavesGradientsUnsummed, "add_grad", "sound", "gradient", id="bias gradient"),
        pytest.param(ShardsAndSumsOnOneAxis, "add", "well formed", "forward", id="axis used twice"),
        pytest.param(DropsAMeshAxisEachTime, "relu", "stable", "forward", id="never settles"),
        pytest.param(CopiesTheWantedOutput, "softmax", "stable", "reverse", id="reverse copies"),
    ],
)
def test_a_wrong_answer_is_caught(kind, name, check, direction):
    faults = verify_ops([copied(kind, name)]).faults
    assert (check, direction) in [(fault.check, fault.direction) for fault in faults]
