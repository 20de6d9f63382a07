"""A seeded part of PyTorch's own operator samples: values and gradients, on two devices."""

from itertools import islice
from random import Random

import numpy as np
import pytest

torch = pytest.importorskip("torch")
pytest.importorskip("expecttest")

from torch.utils._pytree import tree_flatten, tree_leaves, tree_unflatten  # noqa: E402

from shardwise import Mesh  # noqa: E402
from shardwise.plan import Layout  # noqa: E402
from tests.frontend.agreement import Function, assert_agrees  # noqa: E402

# One or two of each way to map: by an expansion, by an entry of aten.yaml, and by decomposition.
NAMES = """addbmm as_strided cdist cumprod diag gradient index_fill kron kthvalue lerp std_mean take
renorm scatter_add trapezoid unfold nn.functional.bilinear nn.functional.embedding_bag
nn.functional.binary_cross_entropy nn.functional.grid_sample nn.functional.kl_div
nn.functional.max_pool3d nn.functional.avg_pool2d nn.functional.pixel_unshuffle"""


@pytest.fixture(scope="module")
def infos():
    # Importing this changes global flags, which is why it waits for the tests.
    with torch.backends.__allow_nonbracketed_mutation():
        from torch.testing._internal.common_methods_invocations import op_db

    return {info.full_name: info for info in op_db}


def as_function(info, sample):
    leaves, tree = tree_flatten((sample.input, sample.args, sample.kwargs))

    def function(*tensors):
        given = iter(tensors)
        first, args, kwargs = tree_unflatten(
            [next(given) if torch.is_tensor(leaf) else leaf for leaf in leaves], tree
        )
        return tree_leaves(info(first, *args, **kwargs))

    tensors = [
        x.detach().contiguous().requires_grad_(x.requires_grad)
        for x in leaves
        if torch.is_tensor(x)
    ]
    return Function(function), tensors


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", NAMES.split())
def test_values_and_gradients_are_pytorchs(infos, name):
    samples = islice(infos[name].sample_inputs("cpu", torch.float64, requires_grad=True), 20)
    random = Random(name)
    sample = random.choice([s for s in samples if s.input.ndim and s.input.numel() > 1])
    layout = Layout(inputs={"args_0": random.choice([["tp", ...], [..., "tp"]])})
    with np.errstate(all="ignore"):
        assert_agrees(*as_function(infos[name], sample), tolerance=1e-6, on=(Mesh(tp=2), layout))
