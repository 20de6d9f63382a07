"""Run with `make test`, or with pytest."""

import unittest
from importlib.util import find_spec

import custom_references  # noqa: F401 (importing it declares the references)
from custom_ops import ops, registry

from shardwise import Mesh
from shardwise.verify import assert_verified


class CustomOpsTest(unittest.TestCase):
    def test_sharded_axis_leaves_a_pending_sum(self) -> None:
        mesh = Mesh(dp=2, tp=4)
        result = ops.weighted_sum(mesh.parse("[8@dp, 16@tp]"), mesh.parse("[16]"))
        self.assertEqual(result.inputs.weight, mesh.parse("[16@tp]"))
        self.assertEqual(result.outputs.out, mesh.parse("[8@dp]{tp:sum}"))

    def test_rules_agree_with_their_references(self) -> None:
        assert_verified(*[op for op in registry.OPS if not op.is_torch_op])

    @unittest.skipUnless(find_spec("torch"), "needs PyTorch")
    def test_rules_agree_with_their_torch_ops(self) -> None:
        import custom_kernels  # noqa: F401 (importing it defines the operators)

        assert_verified(*[op for op in registry.OPS if op.is_torch_op])
