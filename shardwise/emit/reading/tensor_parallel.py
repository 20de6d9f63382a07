"""Compares a plan with Megatron's tensor parallelism, which torchtitan has too."""

from collections.abc import Iterator
from typing import NamedTuple

from shardwise.emit.reading.usage import Usage, place_of
from shardwise.graph.nodes import names_in

__all__: list[str] = []

# The last word of a module's name, as transformers has it.
_COLUMNS = frozenset(
    ("q_proj", "k_proj", "v_proj", "q_b_proj", "kv_b_proj", "gate_proj", "up_proj", "c_fc")
)
_FUSED_COLUMNS = {"c_attn": 3, "gate_up_proj": 2}
_ROWS = frozenset(("o_proj", "down_proj", "c_proj"))
_VOCABULARY = frozenset(("embed_tokens", "wte", "lm_head"))
_NORMS = frozenset(("input_layernorm", "post_attention_layernorm", "norm", "ln_1", "ln_2", "ln_f"))


class TensorParallelism(NamedTuple):
    shards_sequence: bool
    gathers_logits: bool
    obstacles: list[str]


def tensor_parallelism(usage: Usage) -> TensorParallelism:
    if not usage.tensor:
        return TensorParallelism(False, False, [])
    axis, *others = usage.tensor
    if others:
        several = f"weights sharded on {' and '.join(usage.tensor)}: it has one tensor axis"
        return TensorParallelism(False, False, [several])
    if found := [*usage.uneven_heads, *_misplaced_weights(usage, axis)]:  # activations follow
        return TensorParallelism(False, False, found)

    specs, norms = usage.plan.specs, {}
    for step in usage.computes:
        if _word(step.module) in _NORMS and any(map(usage.parameter, names_in(step.inputs))):
            norms[step.module] = specs[names_in(step.outputs)[0]]
    places = {module: place_of(spec, axis) for module, spec in norms.items()}
    shards_sequence = any(place and place[0] == 1 for place in places.values())
    found = [
        f"{module} giving {norms[module]}: between blocks, {axis} shards the sequence "
        "everywhere, or nothing"
        for module, place in places.items()
        if (place and place[0]) != (1 if shards_sequence else None)
    ]
    heads = [each.step for each in usage.linears if _word(each.step.module) == "lm_head"]
    logits = usage.downstream(name for step in heads for name in names_in(step.outputs))
    gathers_logits = False
    for move in usage.moves:
        source, target = specs[move.source], specs[move.target]
        before, after = place_of(source, axis), place_of(target, axis)
        if before is None or (after and after[0] == before[0]):
            continue  # a reduction or a slice, or a move on another mesh axis
        # Latent attention's rotary key is shared by all heads, so it may go straight to them.
        arrives = after is None or ("kv_lora_rank" in usage.config and source.ndim == 4)
        if move.source in logits:
            gathers_logits = True
        elif not (shards_sequence and arrives and _counts_tokens(usage, source.shape[before[0]])):
            found.append(
                f"{move.module or 'the model'} moving {source} to {target}: it exchanges "
                "activations only between blocks"
            )
    for step in usage.computes:
        query = step.inputs.get("q") if "attention" in step.op else None
        if isinstance(query, str) and place_of(specs[query], axis) != (1, 1):
            found.append(f"{step.module} attending with {specs[query]}: {axis} shards heads")
    return TensorParallelism(shards_sequence, gathers_logits, found)


def _misplaced_weights(usage: Usage, axis: str) -> Iterator[str]:
    outputs = {each.parameter: each.output_axis for each in usage.linears}
    for name, spec in usage.parameters.items():
        module, _, kind = name.rpartition(".")
        word, output = _word(module), outputs.get(name, 0)
        if name in usage.expert_parameters:
            continue
        if word in _VOCABULARY:
            wanted, how = (0, 1), f"it shards the vocabulary on {axis}"
        elif word in _COLUMNS or word in _FUSED_COLUMNS:
            blocks = _FUSED_COLUMNS.get(word, 1)
            wanted = output, blocks
            how = f"it shards this layer's outputs on {axis}" + f", in {blocks} blocks" * (
                blocks > 1
            )
        elif word in _ROWS and kind == "weight":
            wanted, how = (1 - output, 1), f"it shards this layer's inputs on {axis}"
        else:
            wanted, how = None, f"it keeps this whole on {axis}"
        if place_of(spec, axis) != wanted:
            yield f"{name} as {spec}: {how}"


def _counts_tokens(usage: Usage, size: int) -> bool:
    shapes = [spec.shape for spec in usage.given("input").values() if spec.ndim > 1]
    return any(size in (shape[1], shape[0] * shape[1]) for shape in shapes)


def _word(module: str) -> str:
    return module.rpartition(".")[2]
