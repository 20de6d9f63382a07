"""All that the author of an op declares for the verifier, from one module.

`shardwise.sim.reference` explains references and their samples.
"""

from shardwise.sim.reference import (
    Array,
    NoValues,
    Sample,
    Values,
    booleans,
    indices,
    integers,
    reference,
    sample,
    tensor,
    torch_samples,
    uniform,
    variant,
)
from shardwise.sim.reference import call_with as call_with
from shardwise.sim.references import find_reference as find_reference
from shardwise.verify.waste.accepted import Move, accept_waste

__all__ = [
    "Array",
    "Move",
    "NoValues",
    "Sample",
    "Values",
    "accept_waste",
    "booleans",
    "indices",
    "integers",
    "reference",
    "sample",
    "tensor",
    "torch_samples",
    "uniform",
    "variant",
]
