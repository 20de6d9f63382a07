"""Ops that use each part of the notation, with what they compute. They have no samples."""

import numpy as np

from shardwise.sim.reference import indices, reference, uniform
from tests.generator.project import entry

DECLARED = {}  # the YAML of each op


def op(name, args, output, rule, *, saved=None, grads="", values=None):
    """Declares the function, and with `saved` and `grads` the signature of its backward op."""

    def tensors(names, lists=("xs", "outs")):
        types = ["Tensor[]" if n.removesuffix("_grad") in lists else "Tensor" for n in names]
        return ", ".join(f"{kind}({name})" for kind, name in zip(types, names))

    text = entry(name, f"({args})", tensors(output.split()), rule)
    if saved:
        text += (
            f"  backward : {name}_grad\n- backward_op : {name}_grad\n"
            f"  forward : {name} ({args}) -> {tensors(output.split())}\n  args : ({saved})\n"
            f"  output : {tensors([f'{each}_grad' for each in grads.split()])}\n"
        )
    DECLARED[name] = text
    return reference(name, values=values)


@op(
    "sum_along",
    "Tensor x, int axis, bool keepdim",
    "out",
    "a* n[axis] b* -> a* 1?keepdim b*; sum n; linear x",
    saved="Tensor x, Tensor out_grad, int axis, bool keepdim",
    grads="x",
)
def sum_along(x, axis, keepdim):
    return x.sum(axis, keepdims=keepdim)


@reference("sum_along_grad")
def sum_along_grad(x, out_grad, axis, keepdim):
    return np.broadcast_to(out_grad if keepdim else np.expand_dims(out_grad, axis), x.shape)


@op(
    "centre_from",
    "Tensor x, Tensor scale, int axis",
    "out mean",
    "a* b*[axis], (b*) -> a* b*, (a*); whole b",
)
def centre_from(x, scale, axis):
    mean = x.reshape(-1, scale.size).mean(1)
    return ((x.reshape(-1, scale.size) - mean[:, None]) * scale).reshape(x.shape), mean


@op(
    "add_rms_norm",
    "Tensor x, Tensor residual, Tensor weight",
    "out total rstd",
    "b* d, b* d, d -> b* d, b* d, b*; whole d",
    saved="Tensor total, Tensor weight, Tensor rstd, Tensor out_grad, Tensor total_grad",
    grads="x residual weight",
)
def add_rms_norm(x, residual, weight):
    total = x + residual
    rstd = (total**2).mean(-1) ** -0.5
    return total * rstd[..., None] * weight, total, rstd


@reference("add_rms_norm_grad")
def add_rms_norm_grad(total, weight, rstd, out_grad, total_grad):
    unit, scaled = total * rstd[..., None], out_grad * weight
    grad = total_grad + rstd[..., None] * (scaled - unit * (scaled * unit).mean(-1, keepdims=True))
    return grad, grad, (out_grad * unit).reshape(-1, len(weight)).sum(0)


def _scaled(w, scales):
    return w * scales.repeat(2, 0).repeat(2, 1)[: len(w), : w.shape[1]]


@op(
    "block_matmul",
    "Tensor x, Tensor w, Tensor scales",
    "out",
    "m (k 2), (n 2) (k 2), n k -> m (n 2); sum k; short n k; linear x; linear w",
    saved="Tensor x, Tensor w, Tensor scales, Tensor out_grad",
    grads="x w",
)
def block_matmul(x, w, scales):
    return x @ _scaled(w, scales).T


@reference("block_matmul_grad")
def block_matmul_grad(x, w, scales, out_grad):
    return out_grad @ _scaled(w, scales), _scaled(out_grad.T @ x, scales)


@op(
    "linear_loss",
    "Tensor x, Tensor w, Tensor label",
    "loss lse",
    "t d, v d, t -> (), t; sum t; whole v d",
    saved="Tensor x, Tensor w, Tensor label, Tensor lse, Tensor loss_grad",
    grads="x w",
    values={"label": indices(lambda call: len(call.w))},
)
def linear_loss(x, w, label):
    lse = np.log(np.exp(x @ w.T).sum(1))
    return (lse - (x * w[label]).sum(1)).sum(), lse


@reference("linear_loss_grad")
def linear_loss_grad(x, w, label, lse, loss_grad):
    logits_grad = (np.exp(x @ w.T - lse[:, None]) - np.eye(len(w))[label]) * loss_grad
    return logits_grad @ w, logits_grad.T @ x


def _states(u, decay, b):
    states = [np.zeros((len(u), *decay.shape))]
    for t in range(u.shape[2]):
        states.append(states[-1] * decay + u[:, :, t, None] * b[:, None, :, t])
    return np.stack(states, -1)


@op(
    "state_scan",
    "Tensor u, Tensor decay, Tensor b, Tensor c",
    "out last",
    "i d t, d n, i n t, i n t -> i d t, i d n; whole t; sum n",
    saved="Tensor u, Tensor decay, Tensor b, Tensor c, Tensor out_grad",
    grads="u decay b c",
    values={"decay": uniform(0, 1)},
)
def state_scan(u, decay, b, c):
    states = _states(u, decay, b)
    return np.einsum("idnt,int->idt", states[..., 1:], c), states[..., -1]


@reference("state_scan_grad")
def state_scan_grad(u, decay, b, c, out_grad):
    states, grads = _states(u, decay, b), np.einsum("idt,int->idnt", out_grad, c)
    for t in reversed(range(u.shape[2] - 1)):
        grads[..., t] += grads[..., t + 1] * decay
    return (
        np.einsum("idnt,int->idt", grads, b),
        np.einsum("idnt,idnt->dn", grads, states[..., :-1]),
        np.einsum("idnt,idt->int", grads, u),
        np.einsum("idnt,idt->int", states[..., 1:], out_grad),
    )


@op(
    "dispatch",
    "Tensor x, Tensor expert",
    "out order",
    "t h, t k -> (t k) h, (t k); independent order of h; whole k; linear x; dtype order int64",
    saved="Tensor expert, Tensor out_grad",
    grads="x",
    values={"expert": indices(lambda call: 5)},
)
def dispatch(x, expert):
    return x.repeat(expert.shape[1], 0), expert.reshape(-1)


@reference("dispatch_grad")
def dispatch_grad(expert, out_grad):
    return out_grad.reshape(*expert.shape, out_grad.shape[1]).sum(1)


@op(
    "dot_and_total",
    "Tensor x, Tensor y",
    "dot total",
    "m k, m -> m, (); sum k m; independent total of k",
    saved="Tensor x, Tensor y, Tensor dot_grad, Tensor total_grad",
    grads="x y",
)
def dot_and_total(x, y):
    return x.sum(1) * y, y.sum()


@reference("dot_and_total_grad")
def dot_and_total_grad(x, y, dot_grad, total_grad):
    return np.broadcast_to((dot_grad * y)[:, None], x.shape), dot_grad * x.sum(1) + total_grad


@op(
    "join",
    "Tensor[] xs, int axis",
    "out",
    "a* n[axis] b* -> a* n b*; each n; linear xs",
    saved="Tensor[] xs, Tensor out_grad, int axis",
    grads="xs",
)
def join(xs, axis):
    return np.concatenate(xs, axis)


@reference("join_grad")
def join_grad(xs, out_grad, axis):
    return np.split(out_grad, np.cumsum([x.shape[axis] for x in xs])[:-1], axis)


@op(
    "pile",
    "Tensor[] xs, int axis",
    "out",
    "a* b* -> a* xs[axis] b*; linear xs",
    saved="Tensor out_grad, int axis",
    grads="xs",
)
def pile(xs, axis):
    return np.stack(xs, axis)


@reference("pile_grad")
def pile_grad(out_grad, axis):
    return list(np.moveaxis(out_grad, axis, 0))


@op("rows", "Tensor x", "outs", "outs d -> d; linear x")
def rows(x):
    return list(x)


@op(
    "scale_each",
    "Tensor[] xs, Tensor by",
    "outs",
    "a*, () -> a*; each a",
    saved="Tensor[] xs, Tensor by, Tensor[] outs_grad",
    grads="xs by",
)
def scale_each(xs, by):
    return [x * by for x in xs]


@reference("scale_each_grad")
def scale_each_grad(xs, by, outs_grad):
    return [grad * by for grad in outs_grad], sum((x * g).sum() for x, g in zip(xs, outs_grad))


@op("sum_each", "Tensor[] xs", "outs", "a* -> (); each a; sum a")
def sum_each(xs):
    return [x.sum() for x in xs]
