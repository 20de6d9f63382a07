"""An op's signature, as the YAML declares it."""

from enum import Enum
from typing import NamedTuple

__all__ = ["REQUIRED", "Argument", "Output", "Schema"]


class _Required(Enum):
    REQUIRED = "required"


REQUIRED = _Required.REQUIRED  # the default of an argument that has none


class Argument(NamedTuple):
    """`name` is the Python name: a keyword such as `lambda` has an underscore appended."""

    name: str
    type: str  # in Paddle's spelling: "Tensor", "Tensor[]", "int64_t[]", "Scalar(int)", ...
    default: object = REQUIRED  # a list is a tuple, a dtype its name, an undefined dtype None
    optional: bool = False  # a tensor that may be None

    @property
    def is_tensor(self) -> bool:
        return self.type in ("Tensor", "Tensor[]")


class Output(NamedTuple):
    name: str
    type: str = "Tensor"  # or "Tensor[]"
    optional: bool = False
    length: str | None = None  # of a list, as the YAML writes it: "x.size()", "num"


class Schema(NamedTuple):
    name: str
    args: tuple[Argument, ...]
    outputs: tuple[Output, ...]
    description: str = ""
    rule_params: tuple[str, ...] | None = None  # `kernel.param`; None means all of `args`
    infer_meta: str | None = None
    infer_meta_params: tuple[str, ...] | None = None
    inplace: tuple[tuple[str, str], ...] = ()  # (input, output)
    intermediate: tuple[str, ...] = ()
    no_need_buffer: tuple[str, ...] = ()  # tensors of which only the shape is read
    # A backward op's `forward:` line. Its names match the forward op's by position only.
    forward_args: tuple[str, ...] = ()
    forward_outputs: tuple[str, ...] = ()
    view: tuple[tuple[str, str], ...] = ()  # (input, output that shares its memory)
    forward_only: bool = False  # it stops gradients on purpose
    torch_op: str | None = None  # the PyTorch operator: "mine::scores", "aten::sum.dim_IntList"
    by_autograd: bool = False  # a backward op that no YAML declares: autograd of the `torch_op`
