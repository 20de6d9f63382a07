"""One rank's part of one op: its local call, bound to a kernel."""

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves

from shardwise.engine import Op, Result, roles_of
from shardwise.errors import ShardingError
from shardwise.exchange.torch_kernel import TorchKernel
from shardwise.graph.graph import map_slot
from shardwise.spec import PartialKind, TensorSpec
from shardwise.torch.kernels import find_kernel, unsupported_option
from shardwise.torch.kernels.table import DRAW_IN_BLOCKS
from shardwise.torch.noise import Noise
from shardwise.torch.routing import AllToAll, Peers

__all__: list[str] = []

AllReduce = Callable[[Tensor, PartialKind, Sequence[str]], Tensor]


def torch_dtype(spec: TensorSpec) -> torch.dtype:
    return getattr(torch, spec.dtype)


class LocalOp:
    """Works out once what each run of a call needs.

    `needed` names the outputs to compute, and `unread` the inputs of which only shapes are known.
    """

    def __init__(
        self,
        op: Op,
        result: Result[Any, Any],
        needed: Collection[str],
        unread: Collection[str],
        position: int,
        device: torch.device,
    ) -> None:
        self._call = call = result.local(position)
        self._torch_op = TorchKernel(op) if op.is_torch_op else None
        if self._torch_op and call.variant:
            raise ShardingError(
                f"{op.name} can be planned but not run in this layout, where its rule has each "
                f"device run the variant {call.variant!r} in place of its torch_op"
            )
        kernel = None if self._torch_op else find_kernel(op, call.variant)
        # Only ops that the front end never emits slice their inputs or pad their outputs.
        if not (kernel or self._torch_op) or call.slices or call.pads:
            raise ShardingError(f"{op.name} can be planned but not run: it has no PyTorch kernel")
        if kernel and (option := unsupported_option(call.attributes, op)):
            raise ShardingError(f"{op.name} can be planned but not run with {option}")
        self._op, self._kernel, self._position, self._device = op, kernel, position, device
        self._exchanges = result.exchanges
        self.draws_in_blocks = op.name in DRAW_IN_BLOCKS
        self.noise = result.noise if op.forward is None or self.draws_in_blocks else None
        self._likes = {name: map_slot(self._like, result.outputs[name]) for name in needed}
        self._blanks = {name: map_slot(self._blank, result.inputs[name]) for name in unread}
        first = result.outputs[0]
        like = self._like(first) if isinstance(first, TensorSpec) else None
        self._extras = {**call.parameters, "like": like, "needed": needed, "device": device}
        inputs = result.inputs._asdict().items()
        self._extras["whole"] = {
            k: spec.shape for k, spec in inputs if isinstance(spec, TensorSpec)
        }
        self._extras["peers"] = (routing := result.routing) and Peers.of(routing, position)
        # A routed op saves what its kernels please, and works for its peers if it has no rows.
        constraints = result.bound_rule.constraints
        self._saved = {
            out.name for out in constraints.outputs if constraints.routed and out.is_opaque
        }
        is_alone = not (self._exchanges or constraints.routed)
        self._is_idle = is_alone and self._has_nothing_to_do(result)

    def __call__(
        self,
        inputs: Mapping[str, Any],
        all_reduce: AllReduce,
        noise: Tensor | Noise | None = None,
        all_to_all: AllToAll | None = None,
    ) -> dict[str, Any]:
        """The needed outputs by name, from the shards of the inputs that the op reads."""
        exchanges = iter(self._exchanges)

        def exchange(part: Tensor) -> Tensor:
            kind, mesh_axes, buffer = next(exchanges)
            return all_reduce(part.to(torch_dtype(buffer)), kind, mesh_axes).to(part.dtype)

        made: dict[str, Any] = {}
        if not self._is_idle:
            given = {**inputs, **self._blanks, **self._call.attributes}
            arguments = {
                argument.name: given.get(argument.name) for argument in self._op.schema.args
            }
            if self._torch_op:
                returned = self._torch_op(arguments, self._likes)
            else:
                assert self._kernel is not None
                extras = self._extras | {
                    "noise": noise,
                    "all_reduce": exchange,
                    "all_to_all": all_to_all,
                }
                returned = self._kernel(arguments | extras)
            values = returned if isinstance(returned, tuple) else (returned,)
            made = {output.name: value for output, value in zip(self._op.schema.outputs, values)}
        return {
            name: made[name] if name in self._saved else self._conformed(made.get(name), like)
            for name, like in self._likes.items()
        }

    def _conformed(self, made: Any, like: Any) -> Any:
        if isinstance(like, tuple):
            return [self._conformed(*pair) for pair in zip(made or [None] * len(like), like)]
        if made is None or like is None:
            return None if like is None else self._zeros(like)
        if made.shape != like.shape:
            raise RuntimeError(
                f"{self._op.name} gave device {self._position} a shard of shape "
                f"{list(made.shape)}, where its rule promises {list(like.shape)}"
            )
        return made.to(like.dtype)

    def _has_nothing_to_do(self, result: Result[Any, Any]) -> bool:
        """Whether empty shards leave every output empty or zero. Many kernels refuse them."""
        if not any(like.numel() for like in tree_leaves(self._likes) if like is not None):
            return True
        if self._op.forward is None:
            return False
        roles = zip(roles_of(self._op.schema)[0], self._op.schema.args)
        seeds = [result.inputs[a.name] for role, a in roles if role.kind == "output_grad"]
        return not any(self._like(spec).numel() for spec in tree_leaves(seeds) if spec)

    def _like(self, spec: TensorSpec) -> Tensor:
        if -1 in spec.shape:  # a workspace of Paddle's, which no kernel here reads
            spec = spec.replace(shape=[0] * spec.ndim)
        return torch.empty(spec.local_shape(self._position), dtype=torch_dtype(spec), device="meta")

    def _blank(self, spec: TensorSpec) -> Tensor:
        return self._zeros(self._like(spec))

    def _zeros(self, like: Tensor) -> Tensor:
        return torch.zeros((), dtype=like.dtype, device=self._device).expand(like.shape)
