"""Turns a Hugging Face model's tensor-parallel and expert-parallel plans into a layout."""

from collections.abc import Iterator, Mapping
from typing import Any

from shardwise.errors import ShardingError, did_you_mean
from shardwise.plan.layout.entries import REST, Contents, Dims, Entry

__all__: list[str] = []

_BATCH = (("dp",), REST)
# A linear layer's weight is [out, in], and an embedding's is [vocabulary, width].
_ROWS = ("parameters", (REST, ("tp",), ()))
_COLUMNS = ("parameters", (REST, ("tp",)))
_WHOLE = ("parameters", (REST,))
_GATHERED = ("module output", _BATCH)

# Biases, inputs and reductions are left out: they follow from the weights. In an expert-parallel
# plan, `ep` takes the place of `tp`.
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
    "grouped_gemm": (("parameters", (("tp",), REST)),),
    "ep_dispatch_experts": (),
    "ep_router": (),
}


def hf_layout(tp_plan: Mapping[str, str], ep_plan: Mapping[str, str]) -> Contents:
    given = {"ep": ep_plan, "tp": tp_plan}  # the first wins, as in transformers
    plans = {axis: plan for axis, plan in given.items() if plan and isinstance(plan, Mapping)}
    if not plans:
        raise ShardingError(
            "the model has no tensor-parallel plan of its own; "
            "use the shipped layout tensor-parallel, or write a layout file"
        )
    batch = ("dp", "ep") if "ep" in plans else ("dp",)
    name = "the model's " + " and ".join(f"{axis}_plan" for axis in reversed(plans))
    entries = [Entry("inputs", "*", (batch, REST), name, may_not_fit=True)]
    for axis, plan in plans.items():
        entries += _entries(plan, axis, batch)
    return Contents(name, tuple(entries), ("dp", *plans) if "ep" in plans else ("dp",))


def _entries(plan: Mapping[str, str], axis: str, batch: tuple[str, ...]) -> Iterator[Entry]:
    name = f"the model's {axis}_plan"
    renamed: dict[object, Any] = {("dp",): batch, ("tp",): (axis,), (2, "tp"): (2, axis)}
    for module, style in plan.items():
        if not isinstance(style, str) or style not in _STYLES:
            raise ShardingError(
                f"{name}: {module!r} has the style {style!r}, which has no layout here; "
                f"write a layout file instead.{did_you_mean(style, _STYLES)}"
            )
        for section, sharding in _STYLES[style]:
            # One plan serves a family of models, so a model may lack some of its modules.
            pattern = module + "{,.weight}" * (section == "parameters")
            own = tuple([renamed.get(cuts, cuts) for cuts in sharding])
            yield Entry(section, pattern, own, f"{name}, {style}", may_not_fit=True)
