"""What a module reads from Python is checked on every call, and what it writes is written."""

import random
from dataclasses import dataclass
from functools import cache
from types import SimpleNamespace
from unittest.mock import patch

import numpy as np
import pytest

from shardwise import ShardingError

torch = pytest.importorskip("torch")
from torch import nn  # noqa: E402

from shardwise.torch import parallelize, runner  # noqa: E402
from tests.runtime.ranks import assert_close, gradients, on_two_ranks  # noqa: E402
from tests.runtime.twins import (  # noqa: E402
    COLUMNS_THEN_ROWS,
    DP,
    TP,
    assert_refused,
    assert_same_step,
    assert_same_steps,
    batch,
    mlp,
    twins,
)

SETTINGS = {"scale": 1.0}


@dataclass(slots=True)
class Slotted:
    scale: float = 1.0


def from_a_global():
    return SETTINGS["scale"]


class Configured(nn.Module):
    of_the_class = 1.0

    def __init__(self):
        super().__init__()
        self.scale, self.activation, self.listed = 1.0, torch.tanh, [1.0]
        self.config, self.slotted = SimpleNamespace(inner={"scale": 1.0}), Slotted()
        self.plain, self.read, self.array = torch.ones(6), torch.ones(()), np.ones(1)
        self.dropout = nn.Dropout(0.0)

    def forward(self, x):
        scales = self.scale, *self.listed, self.config.inner["scale"], self.slotted.scale
        scales += self.of_the_class, from_a_global(), self.read.item(), float(self.array[0])
        scale = sum(scales) * getattr(self, "optional", 1.0)
        return self.dropout(self.activation(x)) * scale * self.plain


CHANGES = {
    "number": lambda m: setattr(m, "scale", 10.0),
    "function": lambda m: setattr(m, "activation", torch.sin),
    "list": lambda m: m.listed.append(2.0),
    "nested": lambda m: m.config.inner.update(scale=3.0),
    "slot": lambda m: setattr(m.slotted, "scale", 4.0),
    "new attribute": lambda m: setattr(m, "optional", 5.0),
    "class attribute": lambda m: setattr(Configured, "of_the_class", 6.0),
    "global": lambda m: SETTINGS.update(scale=7.0),
    "tensor in place": lambda m: m.plain.mul_(2),
    "tensor's data": lambda m: m.plain.data.add_(1),
    "other tensor": lambda m: setattr(m, "plain", torch.arange(6.0)),
    "tensor read as a number": lambda m: m.read.add_(1),
    "array": lambda m: m.array.fill(8),
    "dropout rate": lambda m: setattr(m.dropout, "p", 1.0),
    "submodule": lambda m: setattr(m, "dropout", nn.Softplus()),
    "hook": lambda m: m.dropout.register_forward_hook(lambda m, args, y: y + 1),
    "pre-hook": lambda m: m.register_forward_pre_hook(lambda m, args: -args[0]),
    "hook removed": lambda m: m.dropout._forward_hooks.clear(),
    "forward": lambda m: setattr(m, "forward", torch.cos),
}


@on_two_ranks
def test_each_change_takes_effect_on_the_next_call():
    parallel, plain = twins(Configured())
    for name, change in CHANGES.items():
        before = plain(batch())
        for module in parallel, plain:
            change(module[1])
        assert not torch.equal(plain(batch()), before), name
        torch.testing.assert_close(parallel(batch()), plain(batch()), msg=name)


@on_two_ranks
def test_a_variable_of_a_closure_and_a_hook_on_all_modules():
    scale = 1.0
    parallel, plain = twins(lambda x: x * scale)
    assert_same_step(parallel, plain)
    scale = 2.0
    assert_same_step(parallel, plain)
    with nn.modules.module.register_module_forward_hook(lambda module, args, y: y + 1):
        assert_same_step(parallel, plain)
    assert_same_step(parallel, plain)


@on_two_ranks
def test_only_what_is_read_causes_a_trace():
    parallel, _ = twins(Configured())
    with patch.object(runner, "plan_call", wraps=runner.plan_call) as planning:
        for step in range(3):
            parallel.step = step
            parallel[1].plain = torch.full([6], float(step))
            parallel(batch())
    assert planning.call_count <= 1


@on_two_ranks
def test_a_cycle_of_many_lengths_is_planned_once():
    parallel = parallelize(nn.Tanh(), batch(), DP, "data-parallel")
    with patch.object(runner, "plan_call", wraps=runner.plan_call) as planning:
        for rows in [*range(5, 23)] * 2:
            parallel(batch(rows))
    assert planning.call_count == 18


class Recording(nn.Module):
    def __init__(self):
        super().__init__()
        self.calls, self.history = 0, []

    def forward(self, x):
        self.calls += 1
        self.auxiliary_loss = x.square().mean()
        self.history.append(x.detach())
        return x * self.calls


@on_two_ranks
def test_what_a_call_stores_is_real_and_has_a_gradient():
    parallel, plain = twins(Recording())
    assert (plain[1].calls, plain[1].history) == (0, [])
    for module in parallel, plain:
        for x in batch(), -batch():
            (module(x).sum() + module[1].auxiliary_loss).backward()
    assert parallel[1].calls == 2
    torch.testing.assert_close(parallel[1].history, plain[1].history)
    assert_close(gradients(parallel), gradients(plain))


@on_two_ranks
def test_a_hook_records_every_call():
    plain, seen = mlp(), {}
    plain[0].register_forward_hook(lambda module, args, y: seen.update(hidden=y))
    parallel = parallelize(plain, batch(), TP, COLUMNS_THEN_ROWS)
    assert not seen
    for x in batch(), -batch(), 2 * batch():
        parallel(x)
        torch.testing.assert_close(seen.pop("hidden"), plain[0](x))


@on_two_ranks
def test_a_module_that_is_traced_for_every_call_says_so():
    parallel = parallelize(Recording(), batch(), DP)
    with pytest.warns(UserWarning, match="traced again for every call"):
        for _ in range(10):
            parallel(batch())


@pytest.mark.parametrize("generator", ["python", "numpy"])
@on_two_ranks
def test_pythons_random_numbers_are_drawn_for_each_call(generator):
    source = {"python": random, "numpy": np.random}[generator]
    outputs = []
    source.seed(0)
    for module in twins(lambda x: x * source.random()):
        source.seed(0)
        outputs.append([module(batch()) for _ in range(3)])
    torch.testing.assert_close(*outputs)


class Averaging(nn.Module):
    def __init__(self, update):
        super().__init__()
        self.register_buffer("mean", torch.zeros(6))
        self.update = update

    def forward(self, x):
        self.update(self, x.detach().mean(0))
        return x - self.mean


def add_to_data(module, mean):
    module.mean.data.add_(1)


def copy_to_a_slice(module, mean):
    module.mean[1:4] = mean[:3]


def assign(module, mean):
    module.mean = 0.9 * module.mean + mean


def assign_data(module, mean):
    module.mean.data = 0.9 * module.mean + mean


@pytest.mark.parametrize("update", [add_to_data, copy_to_a_slice, assign, assign_data])
@on_two_ranks
def test_a_buffer_is_updated(update):
    assert_same_steps(Averaging(update))


class Recurrent(nn.Module):
    def __init__(self):
        super().__init__()
        self.cell = nn.RNN(6, 6)

    def forward(self, x):
        return self.cell(x)[0]


class Remembering(nn.Module):
    table, previous = None, torch.zeros(4, 6)

    def forward(self, x):
        if self.table is None:
            self.table = torch.arange(6.0)
        x = x * self.table + self.previous
        self.previous = x.detach()
        return x


class Aliased(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = nn.Linear(6, 6)
        self.uses = [self.layer, self.layer.forward, lambda x: self.layer(x)]

    def forward(self, x):
        return sum(use(x) for use in self.uses)


WRAPPED = {
    "weight norm": lambda: nn.utils.parametrizations.weight_norm(nn.Linear(6, 6)),
    "old weight norm": lambda: nn.utils.weight_norm(nn.Linear(6, 6)),
    "spectral norm": lambda: nn.utils.parametrizations.spectral_norm(nn.Linear(6, 6)),
    "old spectral norm": lambda: nn.utils.spectral_norm(nn.Linear(6, 6)),
    "recurrent": Recurrent,
    "remembering": Remembering,
    "aliased": Aliased,
    "compiled": lambda: torch.compile(nn.Linear(6, 6), backend="eager"),
}


@pytest.mark.parametrize("name", WRAPPED)
@on_two_ranks
def test_modules_that_keep_state_outside_their_buffers(name):
    assert_same_steps(WRAPPED[name]())


@on_two_ranks
def test_a_plain_tensor_that_is_trained_gets_its_gradient():
    scale = torch.ones(6, requires_grad=True)
    found = [torch.autograd.grad(m(batch()).sum(), scale) for m in twins(lambda x: x * scale)]
    torch.testing.assert_close(*found)


class Growing(nn.Module):
    def forward(self, x):
        self.scale = nn.Parameter(torch.ones(6))
        return x * self.scale


class Logging(nn.Module):
    def forward(self, x):
        self.latest = x.mean().item()
        return x


class Drawing(nn.Module):
    def __init__(self):
        super().__init__()
        self.generator = np.random.default_rng(0)

    def forward(self, x):
        return x * self.generator.random()


def seeding(x):
    torch.manual_seed(0)
    return x


def rewinding(x):
    with torch.random.fork_rng([]):
        noise = torch.rand(6)
    return x * (noise - torch.rand(6))


def communicating(x):
    total = x.detach().clone()
    torch.distributed.all_reduce(total)
    return x / total


def branching(x):
    return torch.cond(x.sum() > 0, torch.sin, torch.cos, (x,))


class Clamping(nn.Linear):
    def forward(self, x):
        self.weight.data.clamp_(-0.1, 0.1)
        return super().forward(x)


def by_value(x):
    return x if x.sum() > 0 else -x


@pytest.mark.parametrize(
    ("between", "cause"),
    [
        (Growing(), "replaces Growing.scale"),
        (Logging(), "stores a number"),
        (Drawing(), "changes generator as it runs"),
        (nn.LazyLinear, "is lazy"),
        (seeding, "seeds PyTorch's generator"),
        (rewinding, "sets the state of PyTorch's generator"),
        (communicating, "calls the collective all_reduce"),
        (branching, "use torch.where"),
        (Clamping(6, 6), "changes 1.weight in place"),
        (by_value, "data-dependent"),
        (nn.BatchNorm1d(6, momentum=None), "data-dependent"),
    ],
)
@on_two_ranks
def test_refusals(between, cause):
    assert_refused(between(6) if between is nn.LazyLinear else between, cause)


@pytest.mark.filterwarnings("ignore:.*torch.jit")
def test_torchscript_is_refused():
    assert_refused(torch.jit.script(nn.Tanh()), "TorchScript")


@on_two_ranks
def test_a_tensor_that_a_trace_left_in_a_cache_is_refused():
    table = cache(torch.arange)
    parallel, _ = twins(lambda x: x * table(6))
    with pytest.raises(ShardingError, match="functools cache"):
        parallel(batch(5))
