"""Paddle's own YAML, unchanged. It is not in this repository, so these tests may be skipped."""

import importlib

import numpy as np
import pytest

from generator import generate
from generator.diagnostics import Report
from generator.pipeline import analyse
from shardwise import Mesh, registry
from shardwise.engine import Op
from shardwise.sim.labels import substituted
from shardwise.verify.calls.examples import ONE_DEVICE, examples
from tests.generator.project import REPOSITORY

SETS = REPOSITORY.parent / "shared" / "paddle-yaml"
NEWEST = "paddle-2025-01"
# Each family's files, by what precedes `ops.yaml` and `backward.yaml` in their names.
FAMILIES = {
    "eager": ("", "legacy_", "inconsistent/dygraph_"),
    "static": ("", "static_", "inconsistent/static_"),
    "legacy": ("legacy/static_",),
    "fused": ("fused_",),
    "sparse": ("sparse_",),
    "strings": ("strings_",),
}

pytestmark = pytest.mark.skipif(not SETS.is_dir(), reason="Paddle's YAML files are not at hand")


def files_of(dated, family):
    names = [f"{start}{end}.yaml" for start in FAMILIES[family] for end in ("ops", "backward")]
    return [SETS / dated / name for name in names if (SETS / dated / name).exists()]


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("dated", ["paddle-2023-12", "paddle-2024-10", NEWEST])
def test_every_entry_is_read_and_every_rule_is_served(dated, family):
    files = files_of(dated, family)
    ops = analyse(files, [], Report(lenient=True))
    lines = [line for file in files for line in file.read_text(encoding="utf-8").splitlines()]
    assert len(ops) == sum(line.startswith("- ") for line in lines)
    linked = [op for op in ops if op.forward or not op.schema.forward_args]
    assert [(op.name, op.rule) for op in linked if op.rule and not op.kernel] == []


def test_newest_eager_files_give_a_typed_package_that_answers(project, mypy):
    outcome = generate(files_of(NEWEST, "eager"), out=project.out, lenient=True)
    assert outcome.lacking_rule == ()
    checked = mypy(project.out.name, cwd=project.root)
    assert checked.returncode == 0, checked.stdout
    ops = importlib.import_module(f"{project.out.name}.ops")
    mesh = Mesh(dp=2, tp=2)
    x, w = mesh.parse("[8@dp, 4@tp]"), mesh.parse("[4@tp, 6]")
    out = ops.matmul(x, w).outputs.out
    assert out == mesh.parse("[8@dp, 6]{tp}")
    assert ops.matmul_grad(x, w, out.replace(partial=())).outputs.y_grad == w.replace(partial="dp")
    assert ops.mish(x, lambda_=20.0).outputs.out == x.replicated()
    assert ops.kron(x, w).outputs.out.shape is None


def test_every_rule_of_the_newest_eager_files_answers_with_the_right_shapes():
    ops = {}
    for bound in analyse(files_of(NEWEST, "eager"), [], Report(lenient=True)):
        ops[bound.name] = Op(bound.schema, bound.rule, bound.kernel, ops.get(bound.forward))
    for op in ops.values():
        for example in examples(registry.get(op.name)) if op.rule else ():
            outputs = op(**paddle_arguments(op, example)).outputs._asdict()
            for name, computed in example.named_outputs.items():
                if isinstance(computed, np.ndarray) and outputs.get(name):
                    assert outputs[name].shape == computed.shape, (op.name, name)


def paddle_arguments(op, example):
    """One of our op's sample calls, for Paddle's signature of it."""
    known = {}
    for source in filter(None, (example.forward, example)):
        known |= source.named_outputs if source is not example else {}
        known |= substituted(source.arguments, source.specs)
    known = {name: spec_of(value) for name, value in known.items()}
    return {arg.name: known[arg.name] for arg in op.schema.args if arg.name in known}


def spec_of(value):
    return ONE_DEVICE.tensor(value.shape) if isinstance(value, np.ndarray) else value
