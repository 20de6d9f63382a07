"""The keys and values that a decoder keeps from one token to the next."""

from collections import Counter
from collections.abc import Iterator
from math import prod

from shardwise import dtypes
from shardwise.errors import ShardingError
from shardwise.plan.contents import PlanContents
from shardwise.plan.names import value_of
from shardwise.plan.steps import Compute

__all__: list[str] = []

_TOKEN_AXES = {"scaled_dot_product_attention": 2, "flash_attn": 1, "flashmask_attention": 1}


def cache_bytes(plan: PlanContents, tokens: int) -> Counter[str]:
    """By module, on the fullest device, for this many tokens of each of the plan's examples."""
    if type(tokens) is not int or tokens < 1:
        raise ShardingError(
            f"the key/value cache has {tokens!r} tokens, but it must have 1 or more"
        )
    if plan.train:
        raise ShardingError("training keeps no key/value cache; leave out the one or the other")
    sizes: Counter[str] = Counter()
    counted = set()  # layers may share their keys and values
    for step in _decoding(plan):
        assert step.result is not None
        length = min(tokens, step.attributes.get("window") or tokens)
        for argument in "k", "v":
            if (key := (argument, value_of(str(step.inputs[argument])))) not in counted:
                counted.add(key)
                spec = step.result.inputs[argument]
                shape = list(spec.local_shape())
                shape[_TOKEN_AXES[step.op]] = length
                sizes[step.module] += dtypes.nbytes(spec.dtype, prod(shape))
    if not counted:
        raise ShardingError(
            f"{plan.graph.name} has no causal or masked attention over a batch, so the size of its "
            "key/value cache is unknown; leave the cache out, or write attention with "
            "scaled_dot_product_attention"
        )
    return sizes


def own_tokens(plan: PlanContents) -> int:
    """How many keys an example of the plan has, or 0 if the model decodes none."""
    shapes = [(plan.specs[str(step.inputs["k"])].shape, step.op) for step in _decoding(plan)]
    return max([shape[_TOKEN_AXES[op]] for shape, op in shapes], default=0)


def _decoding(plan: PlanContents) -> Iterator[Compute]:
    """An encoder's attention sees every token at once, and keeps nothing."""
    for step in plan.steps:
        if isinstance(step, Compute) and step.op in _TOKEN_AXES and step.result is not None:
            masks = step.inputs.get("attn_mask"), step.inputs.get("startend_row_indices")
            if step.attributes.get("causal") or any(masks):
                yield step
