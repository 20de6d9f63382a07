"""What the processes of a trial do: build the same model and inputs, and run one step."""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from importlib import import_module
from math import prod
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.distributed.tensor import DTensor

from shardwise import dtypes
from shardwise.engine import Registry
from shardwise.errors import ShardingError
from shardwise.exchange.dtensor import spec_of, to_mesh
from shardwise.frontend import huggingface
from shardwise.frontend.loading import layout_for, load_layout, load_model, model_kind
from shardwise.frontend.modules import from_module, summary
from shardwise.mesh import Mesh
from shardwise.plan import Plan, Value, make_plan
from shardwise.spec import TensorSpec
from shardwise.torch.autograd import run_plan
from shardwise.torch.communicator import Communicator
from shardwise.torch.executor import Executor
from shardwise.torch.module import parallelize
from shardwise.torch.observing import observe
from shardwise.torch.planning import check_no_pipeline
from shardwise.torch.trial_eager import applied
from shardwise.torch.trial_trips import trips_of

__all__: list[str] = []

Tensors = dict[str, dict[str, Tensor]]  # by kind, and then by name


class Setup(NamedTuple):
    model: str
    layout: str | None = None
    batch: int | None = None
    seq: int | None = None
    dtype: str | None = None
    train: bool = False
    pretrained: bool = False
    registry: Registry | None = None
    modules: Sequence[str] = ()  # those that define the model's operators
    engine: str = "traced"  # or "dtensor", for `apply_plan`
    recompute: str = "none"

    @property
    def is_module(self) -> bool:
        return model_kind(self.model) == "config"

    def imports(self) -> list[str]:
        return [__name__, *["transformers.modeling_utils"] * self.is_module]


class Transfer(NamedTuple):
    phase: str
    kind: str
    mesh_axes: tuple[str, ...]
    bytes: int


class Observation(NamedTuple):
    name: str
    tensors: Tensors
    dtypes: set[torch.dtype]
    predicted: list[Transfer]
    observed: list[Transfer]
    imbalance: float | None


class _Subject(NamedTuple):
    """A model that is ready for its step."""

    forward: Callable[[], Mapping[str, Any]]
    parameters: dict[str, Tensor]
    buffers: dict[str, Tensor]
    plan: Plan | None = None


def run_alone(setup: Setup) -> Tensors:
    """A module runs in plain PyTorch. A graph has no module, so it runs its one-device plan."""
    communicator = Communicator(to_mesh(Mesh(device=1)))
    alone = setup._replace(layout=None, recompute="none")
    _define_operators(setup)
    subject = _module(setup, None) if setup.is_module else _graph(alone, communicator)
    return _step(subject, setup.train, communicator)[0]


def run_in_parallel(setup: Setup, mesh: Mesh) -> Observation | None:
    """The first rank's account of the step."""
    communicator = Communicator(to_mesh(mesh))
    _define_operators(setup)
    with torch.set_grad_enabled(setup.train):
        subject = (_module if setup.is_module else _graph)(setup, communicator)
    tensors, observed, received = _step(subject, setup.train, communicator)
    if (plan := subject.plan) is None:
        return None
    predicted = [Transfer(c.phase, c.kind, c.mesh_axes, c.bytes) for c in plan.collectives]
    trips = trips_of(plan, received) if setup.engine == "traced" else []
    for at, expected, mean, _ in trips:
        predicted[at] = predicted[at]._replace(bytes=expected)
        observed[at] = observed[at]._replace(bytes=mean)
    if communicator.position:
        return None
    imbalance = max([trip.most / max(trip.mean, 1) for trip in trips], default=None)
    types = {parameter.dtype for parameter in subject.parameters.values()}
    return Observation(plan.graph.name, tensors, types, predicted, observed, imbalance)


def _define_operators(setup: Setup) -> None:
    for name in setup.modules:
        import_module(name)


def _step(
    subject: _Subject, train: bool, communicator: Communicator
) -> tuple[Tensors, list[Transfer], list[int]]:
    """The results, the collectives, and the bytes that each of those brought to this rank."""
    with observe(communicator.device_mesh) as forward, torch.set_grad_enabled(train):
        outputs = {name: x for name, x in subject.forward().items() if isinstance(x, Tensor)}
    ends = [outputs["loss"]] if "loss" in outputs else outputs.values()
    ends = [end for end in ends if end.requires_grad]
    torch.manual_seed(1)
    seeds = [_random_gradient(end, communicator) for end in ends]
    with observe(communicator.device_mesh) as backward:
        torch.autograd.backward(ends, seeds)
    gradients = {name: x.grad for name, x in subject.parameters.items() if x.grad is not None}
    tensors = {
        kind: {name: communicator.whole(tensor) for name, tensor in named.items()}
        for kind, named in dict(
            outputs=outputs, gradients=gradients, buffers=subject.buffers
        ).items()
    }
    phases = {"forward": forward, "backward": backward}
    transfers = [Transfer(p, *made) for p, seen in phases.items() for made in seen.collectives]
    return tensors, transfers, forward._received + backward._received


def _random_gradient(output: Tensor, communicator: Communicator) -> Tensor:
    gradient = torch.randn(output.shape, dtype=output.dtype)
    if not isinstance(output, DTensor):
        return gradient
    return communicator.laid_out(gradient, spec_of(output).replace(partial=()))


def _module(setup: Setup, communicator: Communicator | None) -> _Subject:
    config = huggingface.load_config(setup.model)
    with torch.device("meta"):
        sketch = huggingface.build_model(config, dtype=setup.dtype)
    _check_memory(setup, (parameter.nbytes for parameter in sketch.parameters()))
    torch.manual_seed(0)
    model = _pretrained(setup.model, sketch) if setup.pretrained else None
    model = model or huggingface.build_model(config, dtype=setup.dtype)
    _turn_dropout_off(model.train(setup.train))
    inputs = huggingface.example_inputs(model, batch=setup.batch, seq=setup.seq, labels=setup.train)
    run, plan = model, None
    if communicator and setup.engine == "dtensor":
        graph = from_module(model, (), inputs, registry=setup.registry)
        plans = huggingface.tensor_parallel_plan(model), huggingface.expert_parallel_plan(model)
        layout = load_layout(setup.layout, *plans)
        plan = make_plan(
            graph, communicator.mesh, layout, train=setup.train, recompute=setup.recompute
        )
        run = applied(model, plan, communicator)
    elif communicator:
        run = model = parallelize(
            model,
            inputs,
            communicator.device_mesh,
            setup.layout,
            registry=setup.registry,
            recompute=setup.recompute,
        )
        plan = model.plan
    state = dict(model.named_parameters()), dict(model.named_buffers())
    return _Subject(partial(_call, run, model.config, inputs, setup), *state, plan)


def _call(model: Any, config: Any, inputs: Mapping[str, Tensor], setup: Setup) -> Any:
    try:
        return model(**inputs)
    except IndexError:  # not checked before, as only learned positions have an end
        positions = getattr(huggingface.text_config(config), "max_position_embeddings", None)
        if positions and setup.seq and setup.seq > positions:
            raise ShardingError(
                f"{setup.model}: it has {positions} positions, so seq cannot be {setup.seq}; "
                "give a shorter one"
            ) from None
        raise


def _pretrained(name: str, sketch: Any) -> Any:
    try:
        return type(sketch).from_pretrained(
            name,
            config=sketch.config,
            dtype=sketch.dtype,
            use_safetensors=True,  # the other format is a pickle
            attn_implementation=sketch.config._attn_implementation,
        )
    except Exception as error:  # each file format and the hub have errors of their own
        raise ShardingError(f"{name}: cannot load its weights: {summary(error)}") from error


def _turn_dropout_off(model: Any) -> None:
    """Shards draw other random numbers than a whole tensor does."""
    for part in model.modules():
        for holder in (part, getattr(part, "config", part)):
            for name, value in vars(holder).items():
                is_rate = "drop" in name or (name == "p" and "Drop" in type(holder).__name__)
                if is_rate and isinstance(value, float):
                    setattr(holder, name, 0.0)


class _SameNoiseOnAnyMesh(Executor):
    def noise(self, spec: TensorSpec, seed: int) -> Tensor:
        return self.communicator.shard_of(super().noise(spec.replicated(), seed), spec)


def _graph(setup: Setup, communicator: Communicator) -> _Subject:
    if setup.pretrained:
        raise ShardingError(f"{setup.model}: only a Hugging Face model has weights to load")
    graph = load_model(
        setup.model, batch=setup.batch, seq=setup.seq, dtype=setup.dtype, registry=setup.registry
    )
    layout = layout_for(graph, setup.layout)
    check_no_pipeline(communicator.mesh, layout)
    plan = make_plan(graph, communicator.mesh, layout, train=setup.train, recompute=setup.recompute)
    given = [value for value in graph.values.values() if value.role != "activation"]
    _check_memory(setup, (prod(value.shape) * dtypes.itemsize(value.dtype) for value in given))
    torch.manual_seed(0)
    sources = {}
    for value in given:
        tensor = communicator.laid_out(_made_up(value), plan.specs[value.name])
        sources[value.name] = tensor.requires_grad_(value.trainable)
    executor, buffers = _SameNoiseOnAnyMesh(plan, communicator), dict[str, Tensor]()

    def forward() -> dict[str, Tensor]:
        outputs, updates = run_plan(executor, sources, seed=0)
        buffers.update({k: communicator.wrap(x, plan.specs[k]) for k, x in updates.items()})
        return {("loss" if graph.outputs[k] == graph.loss else k): x for k, x in outputs.items()}

    return _Subject(forward, {k: x for k, x in sources.items() if x.requires_grad}, buffers, plan)


def _made_up(value: Value) -> Tensor:
    """Values that most models accept: a graph does not tell the range of its indices."""
    if dtypes.bits(value.dtype) < 8:
        raise ShardingError(f"{value.name} is {value.dtype}, which can be planned but not run")
    dtype = getattr(torch, value.dtype)
    if value.data is not None:
        return torch.tensor(value.data, dtype=dtype).reshape(value.shape)
    if not dtypes.is_floating(value.dtype):
        return torch.randint(2, value.shape).to(dtype)
    if value.role == "buffer":  # it may be a variance
        return (torch.rand(value.shape) + 0.5).to(dtype)
    fan_in = prod(value.shape[1:]) if value.role == "parameter" else 1
    return (torch.randn(value.shape) / max(fan_in, 1) ** 0.5).to(dtype)


def _check_memory(setup: Setup, sizes: Iterable[int]) -> None:
    """Every process builds the whole model, and puts its gradients together."""
    needed = sum(sizes) * (torch.distributed.get_world_size() + 1) * (1 + setup.train)
    there_is = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    if needed > there_is:
        raise ShardingError(
            f"{setup.model}: running it takes at least {needed / 2**30:,.0f} GiB, but this machine "
            f"has {there_is / 2**30:,.0f}; use a config with fewer or narrower layers"
        )
