"""Plans the training step of a transformer, from two annotations a layer. It needs no extras.

Only the last weight of each block is annotated. The planner finds the rest of Megatron's layout,
with the strides that let the fused QKV projection split for free.
"""

from shardwise import Mesh
from shardwise.plan import Graph, Layout, make_plan

BATCH, SEQ, WIDTH, HEADS, LAYERS = 8, 2048, 4096, 32, 2


def linear(graph, layer, name, x, width):
    weight = graph.parameter(f"{layer}.{name}.weight", (x.shape[-1], width), "bfloat16")
    with graph.module(name):
        return graph.call("matmul", x, weight)


def norm(graph, layer, name, x):
    scale = graph.parameter(f"{layer}.{name}.weight", (WIDTH,), "bfloat16")
    with graph.module(name):
        return graph.call("fused_rms_norm", x, scale)


def attention(graph, qkv):
    heads = []
    for part in graph.call("split_with_num", qkv, 3, axis=2):
        part = graph.call("reshape", part, [BATCH, SEQ, HEADS, WIDTH // HEADS])
        heads.append(graph.call("transpose", part, [0, 2, 1, 3]))
    mixed = graph.call("scaled_dot_product_attention", *heads, causal=True)
    return graph.call("reshape", graph.call("transpose", mixed, [0, 2, 1, 3]), [BATCH, SEQ, WIDTH])


def transformer():
    graph = Graph("transformer")
    x = graph.input("x", (BATCH, SEQ, WIDTH), "bfloat16", trainable=True)
    for layer in (f"layers.{number}" for number in range(LAYERS)):
        with graph.module(layer):
            qkv = linear(graph, layer, "qkv", norm(graph, layer, "norm1", x), 3 * WIDTH)
            x = graph.call("add", x, linear(graph, layer, "out", attention(graph, qkv), WIDTH))
            hidden = linear(graph, layer, "up", norm(graph, layer, "norm2", x), 4 * WIDTH)
            x = graph.call(
                "add", x, linear(graph, layer, "down", graph.call("gelu", hidden), WIDTH)
            )
    graph.output(x, "y")
    return graph


def main():
    layout = Layout(inputs={"x": ["dp", ...]}, parameters={"*.{out,down}.weight": ["tp", None]})
    plan = make_plan(transformer(), Mesh(dp=2, tp=4), layout, train=True)

    print("Parameters of layer 0")
    for name in plan.graph.values:
        if name in plan.gradients and name.startswith("layers.0."):
            print(f"  {name:24}{plan.specs[name]}")
    print("Collectives on tp")
    for each in plan.collectives:
        if each.mesh_axes == ("tp",):
            print(f"  {each.phase:10}{each.module:16}{each.kind:12}{each.bytes >> 20} MiB")
    print(f"Peak memory per device: {plan.memory.peak / 2**30:.2f} GiB\n")
    print(plan.why("layers.0.qkv.weight"))


if __name__ == "__main__":
    main()
