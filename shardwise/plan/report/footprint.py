"""What a device holds for a plan, whether that fits, and what the verdict assumes."""

from functools import cached_property
from typing import NamedTuple

from shardwise import dtypes
from shardwise.graph.training import OPTIMIZER_STATES
from shardwise.plan.allocations import Allocation, allocations_of
from shardwise.plan.kv_cache import cache_bytes, own_tokens
from shardwise.plan.plan import Plan
from shardwise.plan.recomputation import recomputation_of
from shardwise.plan.specs import local_bytes
from shardwise.plan.units import size_text

KV_CACHE = "key/value cache"
OPTIMIZER_STEP = "in the optimizer's step"
_FP32 = 4


class Mixed(NamedTuple):
    """With fp32 master weights and optimizer state."""

    state: int  # without any activation
    peak: int


class Footprint:
    """A plan's memory, with what its steps leave out: the optimizer's step, and a cache."""

    def __init__(self, plan: Plan, kv_cache: int | None = None) -> None:
        self.plan, self.tokens, memory = plan, kv_cache, plan.memory
        self.cache = 0 if kv_cache is None else cache_bytes(plan, kv_cache).total()
        self.state = memory.parameters + memory.buffers + memory.gradients + memory.optimizer
        # Adam's foreach kernels, PyTorch's default on a GPU, take the root of all state at once.
        self.temporaries = memory.gradients * (OPTIMIZER_STATES[plan.optimizer] == 2)
        self.updating = self.state + self.temporaries if plan.train else 0
        self.peak = max(memory.peak + self.cache, self.updating)
        values = plan.graph.values
        self._trained = [plan.specs[x] for x in plan.gradients if values[x].role == "parameter"]

    @cached_property
    def allocations(self) -> list[Allocation]:
        return allocations_of(self.plan)

    @property
    def parts(self) -> dict[str, int]:
        plan, memory = self.plan, self.plan.memory
        parts = {"parameters": memory.parameters}
        if memory.buffers:
            parts["buffers"] = memory.buffers
        if plan.train:
            parts["gradients"] = memory.gradients
            parts[f"optimizer ({plan.optimizer})"] = memory.optimizer
        if self.tokens:
            parts[KV_CACHE] = self.cache
        return parts | {"peak activations": memory.activations}

    @property
    def place(self) -> str:
        """Where in the step the most memory is held."""
        plan = self.plan
        if self.updating > plan.memory.peak:
            return OPTIMIZER_STEP
        if not plan.steps:
            return "with no step to run"
        step = plan.steps[plan.memory.timeline.index(plan.memory.peak)]
        return f"in the {step.phase} phase, at {step.module or 'the top level'}"

    @property
    def settings(self) -> str:
        if not self.plan.train:
            return cache_text(self.tokens)
        again = recomputation_of(self.plan).replace("checkpoints", "the model's own")
        precision = f"{self._dtypes} with no master weights"
        if self._has_narrower_frozen:
            precision = f"as stored, with the trained weights in {self._dtypes}"
        return f"Precision {precision}, recomputation {again}, trainer none"

    @property
    def mixed(self) -> Mixed | None:
        """None if no weights of fewer than 32 bits are trained."""
        sizes = [(local_bytes(spec), dtypes.itemsize(spec.dtype)) for spec in self._trained]
        if not (short := [(size, itemsize) for size, itemsize in sizes if itemsize < _FP32]):
            return None
        own, states = sum([size for size, _ in short]), OPTIMIZER_STATES[self.plan.optimizer]
        exact = sum([size // itemsize * _FP32 for size, itemsize in short])
        added = exact + states * (exact - own)
        updating = self.updating + added + (exact - own) * bool(self.temporaries)
        return Mixed(self.state + added, max(self.plan.memory.peak + added, updating))

    def verdict(self, device_memory: int) -> list[str]:
        """Sentences."""
        said = fit_text(self.peak, device_memory)
        if not self.plan.train:
            return [f"{said}.", *self._without_cache(device_memory), _SLACK]
        if (mixed := self.mixed) is None:
            return [f"{said}.", self._already_wide, _SLACK]
        return [
            f"{said}, {'if' if self.peak <= device_memory else 'even if'} the optimizer's state "
            f"is in {self._dtypes} too.",
            f"In mixed precision it {_fits(mixed.peak, device_memory)}: it needs "
            f"{size_text(mixed.state)} before any activation, and {size_text(mixed.peak)} at its "
            "peak.",
            _SLACK,
        ]

    @property
    def _dtypes(self) -> str:
        specs = self._trained or [self.plan.specs[name] for name in self.plan.gradients]
        return "/".join(sorted({dtypes.short_name(spec.dtype) for spec in specs})) or "as given"

    @property
    def _has_narrower_frozen(self) -> bool:
        """As under fp32 adapters, where the model still computes in its own dtype."""
        values = self.plan.graph.values.values()
        frozen = [v.dtype for v in values if v.role == "parameter" and not v.trainable]
        least = min([dtypes.bits(spec.dtype) for spec in self._trained], default=0)
        return any([dtypes.bits(dtype) < least for dtype in frozen])

    @property
    def _already_wide(self) -> str:
        if self._has_narrower_frozen:
            return (
                f"That is with the trained weights and the optimizer's state in {self._dtypes}, as "
                "in mixed precision, and the frozen weights as they are stored."
            )
        return (
            f"That is with all in {self._dtypes}. In mixed precision activations are smaller, "
            f"and it needs the same {size_text(self.state)} before any."
        )

    def _without_cache(self, device_memory: int) -> list[str]:
        if self.tokens:
            return []
        if not (tokens := own_tokens(self.plan)):
            return [f"That is with no {KV_CACHE}."]
        size = cache_bytes(self.plan, tokens).total()
        return [
            f"That is with no {KV_CACHE}. One of {tokens:,} tokens an example (--kv-cache "
            f"{tokens}) takes {size_text(size)}, and with it the step "
            f"{_fits(self.peak + size, device_memory)}."
        ]


_SLACK = "The allocator's slack and libraries' workspaces are not counted; --device counts them."


def cache_text(tokens: int | None) -> str:
    if tokens:
        return f"With a {KV_CACHE} of {tokens:,} tokens an example"
    return f"No {KV_CACHE} is counted"


def fit_text(needed: int, device_memory: int) -> str:
    limit, margin = size_text(device_memory), size_text(abs(device_memory - needed))
    if needed <= device_memory:
        return f"It fits in {limit}, with {margin} to spare"
    return f"It does not fit in {limit}: it needs {margin} more"


def _fits(needed: int, device_memory: int) -> str:
    return "fits" if needed <= device_memory else "does not fit"
