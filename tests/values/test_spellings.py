"""Values as people type them: read rightly, or refused with the cause."""

import pytest

from shardwise import Mesh, ShardingError, ops
from shardwise.plan import Graph, Layout, make_plan
from shardwise.plan.report.units import read_links, read_size
from tests.plan.helpers import mlp

mesh = Mesh(dp=2, tp=4)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("[32,000@tp]", "'32,000' seems to have a thousands separator"),
        ("[1,024]", "'1,024' seems"),
        ("[8, 1,048,576]", "'1,048,576' seems"),
        ("[2048@(1,024,tp)]", "'1,024' seems"),
        ("[32 000]", "'32 000' without separators"),
        ("[32.000]", "'32.000' without separators"),
        ("[32k@tp]", "1000 or 1024"),
        ("fp8[4]", "float8_e4m3fn or float8_e5m2"),
        ("int[4]", "int32 or int64"),
    ],
)
def test_a_doubtful_spec_is_refused(text, cause):
    with pytest.raises(ShardingError, match=cause):
        mesh.parse(text)


def test_specs_with_underscores_zeros_and_capitals_are_read():
    assert str(mesh.parse("BF16[32_000@tp,0,100]{dp:SUM}")) == "bf16[32000@tp, 0, 100]{dp:sum}"


@pytest.mark.parametrize(
    ("dtype", "spellings"),
    [
        ("float16", "fp16 FP16 half Half torch.half torch.float16 np.float16"),
        ("bfloat16", "BF16 BFloat16 torch.bfloat16 jnp.bfloat16 paddle.bfloat16"),
        ("float32", "fp32 F32 float torch.float"),
        ("int64", "long torch.long INT64"),
        ("int32", "torch.int"),
        ("float8_e4m3fn", "fp8_e4m3 F8_E4M3"),
    ],
)
def test_dtypes(dtype, spellings):
    for text in spellings.split():
        x = mesh.parse(f"{text}[4]")
        cast = ops.cast(mesh.parse("[4]"), text).outputs.out
        value = Graph().input("x", (4,), dtype=text)
        assert {x.dtype, mesh.tensor([4], dtype=text).dtype, cast.dtype, value.dtype} == {dtype}


def test_a_librarys_own_dtype():
    np = pytest.importorskip("numpy")
    assert mesh.tensor([4], dtype=np.float16).dtype == "float16"
    assert mesh.tensor([4], dtype=np.dtype("int8")).dtype == "int8"
    graph = Graph()
    graph.call("cast", graph.input("x", (4,)), np.float16)
    assert graph.nodes[0].attributes == {"dtype": "float16"}
    with pytest.raises(TypeError, match="a name such as"):
        mesh.tensor([4], dtype=float)  # 64 bits to NumPy, and the word is 32 to PyTorch


@pytest.mark.parametrize(
    "text", ["dp=2 tp=4", " dp = 2, tp = 4, ", "dp=2;tp=4", "dp=2\xa0tp=4\r\n"]
)
def test_meshes(text):
    assert Mesh.from_string(text) == mesh


@pytest.mark.parametrize(
    ("text", "cause"), [("dp=1,024", "thousands"), ("dp=1 024", "separators"), ("dp=1k", "in full")]
)
def test_a_doubtful_mesh_is_refused(text, cause):
    with pytest.raises(ShardingError, match=cause):
        Mesh.from_string(text)


def test_optimizers():
    assert make_plan(mlp(), mesh, train=True, optimizer="AdamW").optimizer == "adamw"


def test_sizes():
    for text in ("80gb", "80G", "80g", "80 GB", "80_000MB", "80 Gbytes"):
        assert read_size(text, "") == 80 * 10**9, text
    for text in ("80gib", "80Gi", "80GIB", "81920 MiB"):
        assert read_size(text, "") == 80 * 2**30, text
    for text, cause in ("80Gb", "bits"), ("80Gbit", "bits"), ("1,500GB", "no comma"):
        with pytest.raises(ShardingError, match=cause):
            read_size(text, "")


def link(latency=(), bandwidth=()):
    return read_links(latency, bandwidth, [mesh])[0]["tp"]


def test_rates_in_bits_and_in_bytes():
    for text in ("400Gb/s", "400Gbps", "400gbps", "400 Gbit/s", "400gbits/sec", "50GBps", "50GB/S"):
        assert link(bandwidth=[text]).bandwidth == 50e9, text
    assert link(bandwidth=["dp=1 GB/s tp=8 Gib/s"]).bandwidth == 2**30
    for text in ("400G", "400gb/s", "400GBPS", "400GB", "400G/s"):
        with pytest.raises(ShardingError, match="bits or bytes"):
            link(bandwidth=[text])


def test_times():
    for text in ("2us", "2\N{MICRO SIGN}s", "2\N{GREEK SMALL LETTER MU}s", "2 usec", "2US"):
        assert link([text]).latency == 2e-6, text
    with pytest.raises(ShardingError, match="no comma"):
        link(["0,5us"])
    for twice in ["tp=1us", "tp=2us"], ["1us", "2us"]:
        with pytest.raises(ShardingError, match="two values"):
            link(twice)


def shardings(text):
    pytest.importorskip("yaml")
    return [entry[:3] for entry in Layout.parse(f"version: 1\n{text}")._entries]


def test_a_layout_merges_mappings_after_its_own_patterns():
    merged = "parameters: &all {a: [tp], b: [tp]}\ntensors: {<<: *all, b: [dp], c: [dp]}"
    written = "parameters: {a: [tp], b: [tp]}\ntensors: {b: [dp], c: [dp], a: [tp]}"
    assert shardings(merged) == shardings(written)
    for bad, cause in ("tensors: {<<: [dp]}", ":2: `<<` merges"), ("tensors: &a {<<: *a}", "deep"):
        with pytest.raises(ShardingError, match=cause):
            shardings(bad)


def test_numbers_and_names_in_a_layout():
    assert shardings("tensors: {a: [[1_024, tp]]}") == shardings("tensors: {a: [[1024, tp]]}")
    with pytest.raises(ShardingError, match=":2: '1,024' seems"):
        shardings("tensors: {a: [[1,024, tp]]}")
    assert Layout.load("Data_Parallel").name == "data-parallel.yaml"
