"""A plan with its job's settings, and what a trainer has to say about them."""

from collections.abc import Sequence
from math import prod

from shardwise.cost import Estimate, Job
from shardwise.cost.division import check_shard_group, micro_batches_of
from shardwise.cost.job import PRECISIONS
from shardwise.cost.network import Network
from shardwise.emit.reading.usage import Axes, Usage
from shardwise.errors import ShardingError
from shardwise.mesh import Mesh

__all__: list[str] = []

_MIXED = {"bfloat16": "bf16-mixed", "float16": "fp16-mixed"}
_PLAIN = {"bfloat16": "bf16", "float16": "fp16"}


class Handover:
    """What a job leaves open is taken from the plan's graph. An estimate's mesh may differ from
    the plan's in the sizes of its data and pipeline axes, which change no sharding."""

    def __init__(self, usage: Usage, given: Job | Estimate) -> None:
        self.usage, self.train = usage, usage.plan.train
        self.estimate = given if isinstance(given, Estimate) else None
        self.mesh = given.mesh if isinstance(given, Estimate) else usage.plan.mesh
        job = given.job if isinstance(given, Estimate) else given
        self.obstacles: list[str] = []  # what the trainer cannot express
        self.notes: list[str] = []  # what it does otherwise, and what is left to its user

        shapes = [spec.shape for spec in usage.given("input").values() if spec.ndim]
        own_seq = next((shape[1] for shape in shapes if len(shape) == 2), None)
        self.seq = job.seq or own_seq
        self.stages, self.virtual_stages = self.size(usage.pipeline), job.virtual_stages
        self.replicas = self.size(usage.batch)
        least = job.micro_batch and job.micro_batch * self.replicas * self.stages
        self.batch: int = job.batch or least or (shapes[0][0] if shapes else 1)
        micro_batch = job.micro_batch or (1 if self.stages > 1 else None)
        among = " and ".join(usage.batch)
        self.micro_batches = micro_batches_of(self.batch, micro_batch, self.replicas, among)
        self.micro_batch = self.batch // self.replicas // self.micro_batches
        self.precision = job.precision or self._own_precision()
        self.note(
            "It trains in fp32, as the weights are; for mixed precision, plan bf16-mixed.",
            self.train and self.precision == "fp32" and not job.precision,
        )
        self.recompute = job.recompute

        self.copies = self.size(usage.data)  # of each parameter, unless ZeRO shards it
        if usage.storage and job.zero not in (None, 3):
            raise ShardingError(
                f"the plan stores parameters in shards, which is ZeRO stage 3, not {job.zero}"
            )
        self.zero = 0 if self.copies == 1 else 3 if usage.storage else job.zero or 0
        if job.shard_group:
            if not (job.zero or usage.storage):
                raise ShardingError("a shard group needs something to shard; give a ZeRO stage")
            check_shard_group(job.shard_group, self.copies)
        self.shard_group = job.shard_group or self.size(usage.storage or usage.data)
        if self.shard_group == 1 or not self.zero:
            self.zero, self.shard_group = 0, 1
        if self.virtual_stages > 1 and self.stages == 1:
            raise ShardingError(
                f"{self.virtual_stages} virtual stages need a pipeline; give the mesh an axis pp"
            )

    @property
    def dtype(self) -> str:
        return PRECISIONS[self.precision].dtype

    def size(self, axes: Axes) -> int:
        return prod([self.mesh.axes[axis] for axis in axes])

    def refuse(self, what: str, when: object = True) -> None:
        if when:
            self.obstacles.append(what)

    def note(self, what: str, when: object = True) -> None:
        if when:
            self.notes.append(what)

    def refuse_irregular(self) -> None:
        """For a trainer that takes degrees of parallelism, and not specs."""
        usage = self.usage
        self.obstacles += usage.data_obstacles
        for axis, size in usage.plan.mesh.axes.items():
            self.refuse(
                f"the mesh axis {axis}, on which nothing is sharded: give a layout that uses it",
                size > 1 and axis not in usage.used + usage.pipeline,
            )

    def refuse_unless_all_train(self) -> None:
        """For a trainer that builds the model itself."""
        self.refuse("a forward pass alone: plan training, with --train", not self.train)
        for name in self.usage.parameters:
            value = self.usage.graph.values[name]
            if value.dtype not in ("float32", *_MIXED):
                self.refuse(f"{name} in {value.dtype}: its weights are not quantized")
                return
            if self.train and not value.trainable:
                self.refuse(f"{name} frozen: it trains the whole model, and no adapters")
                return

    def chunks(self) -> Sequence[int]:
        """The layers in each chunk of the pipeline, in the model's order."""
        config, count = self.usage.config, self.stages * self.virtual_stages
        layers = config.get("num_hidden_layers", config.get("n_layer"))
        found = self.estimate.chunk_layers() if self.estimate else ()
        if found and layers in (None, sum(found)):
            return found
        if not isinstance(layers, int) or layers % count:
            self.refuse(
                f"{layers or 'its'} layers in {count} chunks: add --device, so that the estimate "
                "divides them"
            )
            return [1] * count
        return [layers // count] * count

    def order(self, *outer: Axes) -> Axes:
        """These axes, then the rest in the order that trainers have them, outermost first."""
        usage = self.usage
        inner = set(usage.storage), set(usage.experts)
        batch = sorted(usage.batch, key=lambda axis: [axis in axes for axes in inner])
        last = [*batch, *usage.context, *usage.tensor]
        first = [axis for axes in outer for axis in axes]
        return tuple(dict.fromkeys([*first, *last]))

    def lies_as(self, order: Axes) -> bool:
        """Whether ranks in this order span the nodes as the mesh's do. Unknown nodes say no."""
        own = tuple([axis for axis in self.mesh.names if axis in order])
        if own == order or self.estimate is None:
            return own == order
        meshes = self.mesh, self._mesh_in(order)
        networks = [Network(self.estimate.cluster, mesh) for mesh in meshes]
        return all(len({each.group((axis,)).nodes for each in networks}) == 1 for axis in order)

    def check_order(self, order: Axes) -> None:
        if self.obstacles or self.lies_as(order):
            return
        if self.estimate:
            self.refuse(
                f"the order of the mesh {self.mesh}, in which other axes cross nodes than in its "
                f"own: give the mesh as {self._mesh_in(order)}"
            )
        else:
            self.note(f"Its ranks are in the order {self._mesh_in(order)}, outermost first.")

    def _mesh_in(self, order: Axes) -> Mesh:
        return Mesh({axis: self.mesh.axes[axis] for axis in order})

    def _own_precision(self) -> str:
        dtypes = [spec.dtype for spec in self.usage.parameters.values()]
        dtype = next((own for own in dtypes if own in _MIXED), "")
        return (_MIXED if self.train else _PLAIN).get(dtype, "fp32")
