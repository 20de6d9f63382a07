"""What is emitted, and what is refused. `make trainers` gives it to the trainers themselves."""

import ast
import json
import pickle
import shlex

import pytest

from shardwise import Mesh, ShardingError
from shardwise.cli import main
from shardwise.cost import Job
from shardwise.emit import TARGETS, NotExpressibleError, Screen, emit
from shardwise.plan import Graph, Layout, make_plan
from tests.emit.models import MLP_ONLY, SEQ, emitted, estimator_of, layout_of, planned, symbolic

BY_HAND = """
inputs: {"*": [data, ...]}
parameters:
  "*.{q,k,v,gate,up}_proj.weight": [model, null]
  "*.{o,down}_proj.weight": [null, model]
  "*.{embed_tokens,lm_head}.weight": [model, null]
"""
ONE_LAYER = MLP_ONLY.replace('"*.', '"*.0.mlp.')
SOME_STORED = 'extends: data-parallel\nfully_shard: {"*.mlp.*": dp}'
GATHERED_BATCH = 'extends: data-parallel\nmodules: {"*.mlp": {input: replicated}}'


@pytest.fixture
def transformers():
    return pytest.importorskip("transformers")


@pytest.fixture
def llama(transformers, tmp_path):
    symbolic("llama").graph(batch=4, seq=SEQ).save(path := tmp_path / "llama.json")
    return str(path)


def linear_graph(name="model", weight="layer.weight", rows=8):
    graph = Graph(name)
    x, w = graph.input("x", (4, 8)), graph.parameter(weight, (rows, 8))
    with graph.module("layer"):
        graph.output(graph.call("mean", graph.call("matmul", x, w, transpose_y=True)), loss=True)
    return graph


def test_megatron_has_the_shape_the_mesh_and_the_job(transformers):
    job = {"zero": 1, "virtual_stages": 2, "recompute": "selective"}
    found = emitted("megatron", "llama", "pp=2,dp=2,tp=2", "sequence-parallel", **job)
    words = " ".join(shlex.split(found.text, comments=True)) + " "
    for flags in (
        "--num-layers 4 --hidden-size 64 --ffn-hidden-size 96 --num-attention-heads 8",
        "--group-query-attention --num-query-groups 4 --kv-channels 16",
        "--tensor-model-parallel-size 2 --sequence-parallel --pipeline-model-parallel-size 2",
        "--num-virtual-stages-per-pipeline-rank 2 --use-distributed-optimizer",
        "--seq-length 32 --micro-batch-size 2 --global-batch-size 32 --bf16",
        "--recompute-granularity selective",
    ):
        assert f"{flags} " in words
    assert found.text.startswith("# For Megatron-LM (megatron-core 0.21.0)")


@pytest.mark.parametrize("target", ["megatron", "torchtitan", "hf"])
def test_a_layout_by_hand_on_other_axes_gives_the_same_settings(transformers, target):
    own = emitted(target, "llama", "data=2,model=4", BY_HAND)
    assert own.settings == emitted(target, "llama", "dp=2,tp=4", "tensor-parallel").settings
    assert "--sequence-parallel" not in own.settings


def test_uneven_stages_are_those_of_the_estimate(transformers):
    plan, estimate = planned("llama", "pp=3,dp=2", "data-parallel")
    assert estimate.chunk_layers() == [stage.layers for stage in estimate.stages] == [1, 2, 1]
    flags = emit("megatron", plan, estimate).settings
    assert flags["--pipeline-model-parallel-layout"] == "Et*1|t*2|t*1L"
    settings = emit("torchtitan", plan, estimate).settings["parallelism"]
    assert settings["pipeline_parallel_module_fqns_per_model_part"] == [
        ["tok_embeddings", "layers.0"],
        ["layers.1", "layers.2"],
        ["layers.3", "norm", "lm_head"],
    ]
    with pytest.raises(NotExpressibleError, match="4 layers in 3 chunks: add --device"):
        emit("megatron", plan, estimate.job)


@pytest.mark.parametrize(
    ("mesh", "layout", "job"),
    [
        ("dp=2,fsdp=4", "hybrid-sharded", {}),
        ("dp=8", "data-parallel", {"zero": 3, "shard_group": 4}),
    ],
)
def test_hybrid_sharding_is_read_from_the_layout_or_the_job(transformers, mesh, layout, job):
    both = planned("llama", mesh, layout, **job)
    titan, hf = emit("torchtitan", *both).settings["parallelism"], emit("hf", *both).settings
    assert (titan["data_parallel_replicate_degree"], titan["data_parallel_shard_degree"]) == (2, 4)
    assert (hf["dp_replicate_size"], hf["fsdp_size"]) == (2, 4)
    assert emit("megatron", *both).settings["--num-distributed-optimizer-instances"] == 2


def test_experts_on_two_axes_are_one_degree(transformers):
    both = planned("mixtral", "dp=2,ep=2,tp=2", "sequence-expert-parallel", zero=3)
    flags = emit("megatron", *both).settings
    assert (flags["--expert-model-parallel-size"], flags["--expert-tensor-parallel-size"]) == (4, 1)
    titan = emit("torchtitan", *both).settings["parallelism"]
    assert (titan["expert_parallel_degree"], titan["data_parallel_shard_degree"]) == (4, 4)


def test_a_tp_plan_undoes_what_the_models_own_would_add(transformers):
    plan = json.loads(emitted("hf", "llama", "tp=2", MLP_ONLY).text)
    assert plan["model.layers.*.mlp.up_proj"] == "colwise"
    assert plan["model.layers.*.mlp.down_proj"] == "rowwise"
    assert plan["model.layers.*.self_attn.q_proj"] == plan["lm_head"] == "replicate"


def test_a_forward_plans_tp_plan_is_safe_to_train_with():
    graph = Graph()
    x, scale = graph.input("x", (4, 8)), graph.parameter("gain.weight", ())
    for module in "up", "gain", "down":
        with graph.module(module):
            if module == "gain":
                x = graph.call("multiply", x, scale)
            else:
                weight = graph.parameter(f"{module}.weight", (8, 8))
                x = graph.call("matmul", x, weight, transpose_y=True)
    graph.output(x)
    layout = Layout(parameters={"up.weight": ["tp", None], "down.weight": [None, "tp"]})
    assert emit("hf", make_plan(graph, Mesh(tp=2), layout)).settings["tp_plan"] == {
        "up": "colwise",
        "gain": "replicated_with_grad_allreduce",
        "down": "rowwise",
    }


def test_what_the_trainer_does_otherwise_is_said(transformers):
    def notes(target, layout):
        return " ".join(emitted(target, "llama", "dp=2,tp=2", layout).notes)

    assert "gathers the output of lm_head" in notes("hf", "tensor-parallel")
    assert "keeps the logits sharded" in notes("megatron", "hf")
    assert "logits" not in notes("megatron", "tensor-parallel")
    assert "gathers" not in notes("hf", "hf")


def test_the_order_of_axes_matters_where_they_cross_nodes(transformers):
    assert emitted("torchtitan", "llama", "tp=2,dp=4", "tensor-parallel")
    with pytest.raises(NotExpressibleError, match="give the mesh as dp=8,tp=2"):
        emitted("torchtitan", "llama", "tp=2,dp=8", "tensor-parallel")
    flags = emitted("megatron", "llama", "dp=4,pp=2,tp=2", "tensor-parallel").settings
    assert flags["--use-tp-pp-dp-mapping"]


@pytest.mark.parametrize(
    ("target", "mesh", "layout", "job", "named"),
    [
        ("megatron", "tp=2", MLP_ONLY, {}, r"q_proj.weight as .*: it shards this layer's outputs"),
        ("megatron", "tp=8", "tensor-parallel", {}, "num_key_value_heads of 4 on 8 devices"),
        ("megatron", "dp=2", SOME_STORED, {}, "all are stored alike"),
        ("megatron", "dp=2,tp=2", "data-parallel", {}, "the mesh axis tp, on which nothing"),
        ("megatron", "dp=2", "data-parallel", {"precision": "bf16"}, "take bf16-mixed"),
        ("megatron", "pp=2,dp=2", "data-parallel", {"zero": 3}, "ZeRO stage 3 in a pipeline"),
        ("torchtitan", "dp=2", "data-parallel", {"zero": 1}, "ZeRO stage 1"),
        ("torchtitan", "dp=2,cp=2", "context-parallel", {}, "whole copies of parameters on cp"),
        ("deepspeed", "dp=2,tp=2", "tensor-parallel", {}, "tensor parallelism, on tp"),
        ("deepspeed", "dp=2", GATHERED_BATCH, {}, "only its own examples"),
        ("deepspeed", "dp=2", "data-parallel", {"recompute": "selective"}, "selective"),
        ("hf", "dp=2,tp=2", "sequence-parallel", {}, "between blocks, tensors are whole"),
        ("hf", "tp=2", ONE_LAYER, {}, "and other layers as colwise"),
        ("jax", "pp=2,dp=2", "data-parallel", {}, "a pipeline"),
        ("jax", "dp=2,cp=2", "context-parallel", {}, "input_ids as .* not blocks or stripes"),
    ],
)
def test_what_cannot_be_expressed_is_named(transformers, target, mesh, layout, job, named):
    plan, estimate = planned("llama", mesh, layout, **job)
    with pytest.raises(NotExpressibleError, match=named) as caught:
        emit(target, plan, estimate)
    screened = Screen(target, estimator_of("llama")).obstacles(estimate, layout_of("llama", layout))
    assert screened == pickle.loads(pickle.dumps(caught.value)).obstacles


def test_a_screen_plans_once_for_all_jobs_and_replicas(transformers, monkeypatch):
    cases = [("dp=2,tp=2", 3), ("dp=4,tp=2", 1), ("dp=8,tp=2", 0)]
    estimates = [planned("llama", mesh, "tensor-parallel", zero=zero)[1] for mesh, zero in cases]
    estimator, layout, calls = estimator_of("llama"), Layout.load("tensor-parallel"), []
    plan = estimator.plan
    monkeypatch.setattr(estimator, "plan", lambda *given: calls.append(given) or plan(*given))
    screen = Screen("torchtitan", estimator)
    assert [len(screen.obstacles(each, layout)) for each in estimates] == [0, 1, 0]
    assert len(calls) == 1


def test_zero_reaches_jax_as_specs():
    plan = make_plan(linear_graph(), Mesh(dp=2), Layout.load("data-parallel"), train=True)
    whole, sharded = {"layer.weight": ((), ())}, {"layer.weight": (("dp",), ())}
    for zero, wanted in enumerate(
        [(whole, None, None), (whole, None, sharded), (whole, sharded, sharded)]
    ):
        found = emit("jax", plan, Job(zero=zero)).settings
        assert tuple(map(found.get, ("parameters", "gradients", "optimizer_state"))) == wanted
    assert emit("jax", plan, Job(zero=3)).settings["parameters"] == sharded


def test_jax_has_no_uneven_shards():
    layout = Layout(parameters={"*": ["tp", None]})
    with pytest.raises(NotExpressibleError, match=r"layer.weight as f32\[7@tp, 8\]"):
        emit("jax", make_plan(linear_graph(rows=7), Mesh(tp=2), layout))


def test_names_stay_text():
    name = "a'\"\\\r\nraise SystemExit\u2028 coding: x $(b)"
    plan = make_plan(linear_graph(name, name), Mesh(dp=2), Layout.load("data-parallel"))
    text = emit("jax", plan).text
    tree = ast.parse(text.encode())
    assert text.isascii()
    assert {type(node) for node in tree.body} == {ast.Import, ast.ImportFrom, ast.Assign}
    assert name in [node.value for node in ast.walk(tree) if isinstance(node, ast.Constant)]


def test_a_configs_text_does_not_reach_the_flags(llama):
    graph = Graph.load(llama)
    graph.name, graph.metadata["config"]["rms_norm_eps"] = "x\n--fp16", "1 --fp16\n#"
    plan = make_plan(graph, Mesh(dp=2), Layout.load("data-parallel"), train=True)
    with pytest.raises(NotExpressibleError, match="--norm-epsilon"):
        emit("megatron", plan)
    graph.metadata["config"]["rms_norm_eps"] = 1e-5
    assert "--fp16" not in shlex.split(emit("megatron", plan).text, comments=True)


def test_the_command_needs_no_device_and_keeps_json_alone_on_standard_output(llama, capsys):
    arguments = "--train --mesh dp=2 --layout data-parallel --zero 2 --emit DeepSpeed"
    assert main(["plan", llama, *arguments.split(), "--micro-batch", "1"]) == 0
    out, err = capsys.readouterr()
    assert json.loads(out)["zero_optimization"] == {"stage": 2}
    assert "For DeepSpeed 0.20.4" in err


def test_a_saved_plan_is_emitted_with_its_job(llama, tmp_path, capsys):
    arguments = "--train --mesh dp=2 --layout data-parallel --zero 1 --batch 16 --device h100-sxm"
    saved = str(tmp_path / "plan.json")
    assert main(["plan", llama, *arguments.split(), "--json", saved, "--emit", "megatron"]) == 0
    first = capsys.readouterr().out
    assert "--global-batch-size 16\n" in first and "--use-distributed-optimizer" in first
    assert main(["plan", saved, "--emit", "megatron"]) == 0
    assert capsys.readouterr().out == first


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--mesh dp=2 --mesh dp=4 --emit jax", "--emit takes one plan"),
        ("--mesh dp=2 --emit jax --why peak", "takes one thing"),
        ("--mesh dp=2 --emit megatron", "a graph without its config"),
    ],
)
def test_a_refused_command_writes_nothing(tmp_path, capsys, arguments, message):
    linear_graph().save(path := tmp_path / "graph.json")
    given = [str(path), "--layout", "data-parallel", "--json", str(tmp_path / "plan.json")]
    assert main(["plan", *given, *arguments.split()]) == 2
    out, err = capsys.readouterr()
    assert (out, [*tmp_path.iterdir()]) == ("", [path]) and message in err


def test_an_unknown_target_lists_the_others():
    with pytest.raises(ShardingError, match=f"{', '.join(TARGETS)}. Did you mean 'megatron'"):
        emit("megatrn", None)
