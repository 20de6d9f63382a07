"""What a device holds and sends for its weights, by precision, ZeRO stage and trainer."""

from collections.abc import Iterable
from typing import NamedTuple

from shardwise.cost.compute import Compute
from shardwise.cost.job import Precision
from shardwise.cost.network import Group, Network
from shardwise.cost.profile.profile import PartProfile, Work
from shardwise.cost.profile.tasks import Weight
from shardwise.cost.trainers import Trainer

__all__: list[str] = []

_FP32 = 4
# By the optimizer's count of state tensors: how many times PyTorch's unfused update reads or writes
# a tensor like the weights, and in how many kernels.
_UNFUSED_PASSES = {0: 3, 1: 8, 2: 20}
_UNFUSED_KERNELS = {0: 1, 1: 3, 2: 8}


class State(NamedTuple):
    """Of some weights. Those of several parts add up, field by field."""

    parameters: float = 0.0  # bytes
    gradients: float = 0.0
    optimizer: float = 0.0
    copies: float = 0.0  # for the whole step: weights gathered or cast, and buckets of gradients
    gathered: float = 0.0  # gathered only while they are used
    unreduced: float = 0.0  # gradients that are whole only until they are reduced
    updated: float = 0.0  # the weights that the optimizer updates here, in its dtype
    # Seconds, for each micro-batch
    gather: float = 0.0
    reduce: float = 0.0
    local: float = 0.0  # adding gradients up, casting and copying
    # and once in a step.
    last_reduce: float = 0.0
    update: float = 0.0
    last_gather: float = 0.0


def total(states: Iterable[State]) -> State:
    return State(*map(sum, zip(*states)))


class Sharing(NamedTuple):
    """How the replicas of a job share its state."""

    zero: int
    shard_group: int | None
    precision: Precision
    optimizer_states: int
    train: bool
    is_pipelined: bool
    accumulates: bool


class States:
    def __init__(
        self, sharing: Sharing, trainer: Trainer, network: Network, compute: Compute
    ) -> None:
        self._sharing, self._trainer = sharing, trainer
        self._network, self._compute = network, compute
        self._known: dict[PartProfile, State] = {}

    def of_part(self, part: PartProfile) -> State:
        if part not in self._known:
            self._known[part] = self.of(part.weights)
        return self._known[part]

    def of(self, weights: Iterable[Weight]) -> State:
        """Weights that are alike travel in one collective."""
        alike: dict[tuple[object, ...], list[Weight]] = {}
        for weight in weights:
            alike.setdefault(weight[2:], []).append(weight)
        return total(
            self._of(own[0], sum([weight.elements for weight in own]), len(own))
            for own in alike.values()
        )

    def _of(self, weight: Weight, count: int, tensors: int) -> State:
        sharing, trainer, network = self._sharing, self._trainer, self._network
        zero = 3 if weight.storage else sharing.zero
        shards, across = self._groups(weight, zero)
        own, size = count / shards.size, weight.itemsize
        # A pipeline's stage keeps its weights whole from one micro-batch to the next.
        each_time = trainer.reshards_in_pipeline or not sharing.is_pipelined
        gathers, scatters = zero == 3 and each_time, zero >= 2 and each_time
        gather = network.seconds("all_gather", shards, count * size)
        if not (weight.trainable and sharing.train):
            if zero < 3 or shards.size == 1:
                return State(count * size)
            if gathers:
                return State(own * size, gathered=count * size, gather=gather)
            return State(own * size, copies=count * size, last_gather=gather)

        is_mixed = sharing.precision.is_mixed and size < _FP32
        exact = _FP32 if is_mixed else size  # as the optimizer has it
        has_master = is_mixed and trainer.master_weights
        stored = size if has_master else exact
        gradient = exact if trainer.fp32_gradients or not has_master else size
        sent = exact if trainer.fp32_reduction else size
        reduce = network.seconds("reduce_scatter", shards, count * sent)
        reduce += network.seconds("all_reduce", across, own * sent) if not scatters else 0.0
        is_copied = (zero == 3 and shards.size > 1) or (
            stored != size and not sharing.precision.autocasts
        )

        moved: float = count * (size + stored) * (2 if gathers else 1) * is_copied
        if scatters:
            moved += count * (size + sent) + own * 3 * gradient * sharing.accumulates
        elif trainer.keeps_gradients and trainer.fused_elementwise:
            moved += count * (2 * gradient - size)  # the product adds into the buffer
        elif sharing.accumulates or (gradient != size and not sharing.precision.autocasts):
            moved += count * (size + 2 * gradient)
        has_buckets = trainer.copies_gradients and zero < 2 and shards.size * across.size > 1
        buckets = count * stored * has_buckets
        return State(
            parameters=(own if zero == 3 else count) * stored,
            gradients=(own if scatters else count) * gradient,
            optimizer=own * exact * (sharing.optimizer_states + has_master),
            copies=count * size * (is_copied and not gathers) + buckets,
            gathered=count * size * (is_copied and gathers),
            unreduced=count * sent * (scatters and shards.size > 1),
            updated=own * exact,
            gather=gather * gathers,
            reduce=reduce * scatters,
            local=self._compute.seconds(Work(operand_bytes=moved)),
            last_reduce=network.seconds("all_reduce", across, own * sent) if scatters else reduce,
            update=self._compute.seconds(self._update(own, exact, gradient, has_master, tensors)),
            last_gather=gather * (not gathers),
        )

    def _groups(self, weight: Weight, zero: int) -> tuple[Group, Group]:
        """The devices that hold the shards of one copy, and those that hold the same shard."""
        network, inner = self._network, self._sharing.shard_group
        if weight.storage:
            others = tuple([axis for axis in weight.replicas if axis not in weight.storage])
            if inner is None:
                return network.group(weight.storage), network.group(others)
        elif zero == 0:
            return network.group(()), network.group(weight.replicas)
        shards = network.group(weight.replicas, inner)
        return shards, network.across(weight.replicas, shards.size)

    def _update(self, count: float, exact: int, gradient: int, master: bool, tensors: int) -> Work:
        """With the gradients' norm and its clipping, which read them twice and write them once."""
        states, kernel = self._sharing.optimizer_states, self._trainer.optimizer_kernel
        passes = 3 + 2 * states if kernel == "fused" else _UNFUSED_PASSES[states]
        moved = count * (passes * exact + 3 * gradient + (exact + 2) * master)
        return Work(tensors * _UNFUSED_KERNELS[states] * (kernel == "loop"), operand_bytes=moved)
