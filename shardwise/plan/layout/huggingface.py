"""Turns a Hugging Face tensor-parallel plan into a layout."""

from collections.abc import Mapping

from shardwise.errors import ShardingError, did_you_mean
from shardwise.plan.layout.entries import REST, Contents, Dims, Entry

__all__: list[str] = []

_NAME = "the model's tp_plan"
_BATCH = (("dp",), REST)
# A linear layer's weight is [out, in], and an embedding's is [vocabulary, width].
_ROWS = ("parameters", (REST, ("tp",), ()))
_COLUMNS = ("parameters", (REST, ("tp",)))
_WHOLE = ("parameters", (REST,))
_GATHERED = ("module output", _BATCH)

# Biases, inputs and reductions are left out: they follow from the weights.
_STYLES: dict[str, tuple[tuple[str, Dims], ...]] = {
    "colwise": (_ROWS,),
    "unit_colwise": (_ROWS,),
    "local_colwise": (_ROWS,),
    "colwise_gather_output": (_ROWS, _GATHERED),
    "colwise_rep": (_ROWS, _GATHERED),
    "packed_colwise": (("parameters", (REST, (2, "tp"), ())),),
    "rowwise": (_COLUMNS,),
    "unit_rowwise": (_COLUMNS,),
    "local_rowwise": (_COLUMNS,),
    "rowwise_split_input": (_COLUMNS,),
    "rowwise_rep": (_COLUMNS,),
    "packed_rowwise": (("parameters", (REST, (2, "tp"))),),
    "embedding_rowwise": (_ROWS,),
    "embedding_colwise": (_COLUMNS, _GATHERED),
    "sequence_parallel": (("module input", (("dp",), ("tp",), REST)),),
    "replicate": (_WHOLE,),
    "replicated_with_grad_allreduce": (_WHOLE,),
    "mla_kv_a_proj": (_WHOLE,),
    "all_reduce": (),
    "local_params": (),
    "moe_tp_experts": (),
}


def hf_layout(tp_plan: Mapping[str, str]) -> Contents:
    if not tp_plan or not isinstance(tp_plan, Mapping):
        raise ShardingError(
            "the model has no tensor-parallel plan of its own; "
            "use the shipped layout tensor-parallel, or write a layout file"
        )
    entries = [Entry("inputs", "*", _BATCH, _NAME, may_not_fit=True)]
    for module, style in tp_plan.items():
        if not isinstance(style, str) or style not in _STYLES:
            raise ShardingError(
                f"{_NAME}: {module!r} has the style {style!r}, which has no layout here; "
                f"write a layout file instead.{did_you_mean(style, _STYLES)}"
            )
        for section, sharding in _STYLES[style]:
            # One plan serves a family of models, so a model may lack some of its modules.
            pattern = module + "{,.weight}" * (section == "parameters")
            where = f"{_NAME}, {style}"
            entries.append(Entry(section, pattern, sharding, where, may_not_fit=True))
    return Contents(_NAME, tuple(entries), ("dp",))
