"""Calls of the example ops and of those in ops.yaml, for DTensor's tests and JAX's."""

from pathlib import Path

import numpy as np

from generator import generate

HERE = Path(__file__).parent
EXAMPLES = HERE.parents[1] / "examples" / "fused_ops"
PACKAGE = "target_ops"


def generate_package(folder):
    ops, backward = [EXAMPLES / "ops.yaml", HERE / "ops.yaml"], [EXAMPLES / "backward.yaml"]
    options = {"rules": ["tests.targets.rules"], "targets": ["dtensor", "jax"]}
    generate(ops, backward, out=folder / PACKAGE, **options)
    return folder


def values_of(spec, seed):
    """Integers are labels or ids, below 6."""
    random = np.random.default_rng(seed)
    if spec.dtype.startswith("int"):
        return random.integers(0, 6, spec.shape)
    return random.uniform(-1, 1, spec.shape)


def arguments(mesh, written):
    """A text is a tensor of float64, unless it says otherwise."""
    if isinstance(written, list):
        return [arguments(mesh, each) for each in written]
    if not isinstance(written, str):
        return written
    return mesh.parse(f"f64{written}" if written.startswith("[") else written)
