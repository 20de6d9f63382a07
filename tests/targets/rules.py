"""The rules of ops.yaml that notation cannot say."""

from shardwise.engine import AllReduce, Description, Out, Tensor, Variant, rule


@rule("LabelLossInferSpmd")
def label_loss(logits: Tensor, labels: Tensor) -> Description:
    rows, classes = logits.factors()
    all_reduces = [AllReduce([rows], "max"), AllReduce([rows]), AllReduce([rows])]
    variant = Variant("classes", [classes], lambda s: {"start": s.start(classes)}, all_reduces)
    return Description({logits: [rows, classes], labels: [rows]}, [Out([rows])], variant=variant)


@rule("ScaleColumnsInferSpmd", grad="ScaleColumnsGradInferSpmd")
def scale_columns(x: Tensor, scale: Tensor, like: Tensor) -> Description:
    dims = x.factors()
    inputs = {x: dims, scale: dims[1:], like: dims}
    return Description(inputs, [Out(dims)], sliced=[scale], unread=[like])


@rule("JitterInferSpmd")
def jitter(x: Tensor) -> Description:
    dims = x.factors()
    return Description({x: dims}, [Out(dims)], noise=dims[1:])
