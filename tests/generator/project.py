"""A user's project in a temporary directory: YAML in, an imported package out."""

import importlib
import os
import subprocess
import sys
from itertools import count
from pathlib import Path
from textwrap import dedent

import pytest

from generator import GenerationError, generate

REPOSITORY = Path(__file__).resolve().parents[2]

SCALED = """\
- op : scaled
  args : (Tensor x, Tensor bias, float factor = 1e-5, str mode = "on")
  output : Tensor(out)
  optional : bias
  backward : scaled_grad

- backward_op : scaled_grad
  forward : scaled (Tensor x, Tensor bias, float factor, str mode) -> Tensor(out)
  args : (Tensor x, Tensor bias, Tensor out_grad, float factor)
  output : Tensor(x_grad), Tensor(bias_grad)
  optional : bias
"""

_numbers = count()


def entry(name="f", args="(Tensor x)", output="Tensor(out)", rule=None, more=""):
    text = f"- op : {name}\n  args : {args}\n  output : {output}\n"
    text += f"  infer_meta :\n    spmd_rule : {rule}\n" if rule else ""
    return text + "".join(f"  {line}\n" for line in more.splitlines())


class Project:
    def __init__(self, root):
        self.root = root
        self.yaml = root / "ops.yaml"
        self.out = root / f"package{next(_numbers)}"

    def generate(self, text=None, **options):
        if text is not None:
            self.yaml.write_bytes(text if isinstance(text, bytes) else dedent(text).encode())
        return generate([self.yaml], out=self.out, **options)

    def errors(self, text=None, **options):
        with pytest.raises(GenerationError) as raised:
            self.generate(text, **options)
        return str(raised.value).replace(f"{self.root}{os.sep}", "")

    def load(self, module):
        importlib.invalidate_caches()
        return importlib.import_module(f"{self.out.name}.{module}")

    def files(self):
        return {path.name: path.read_bytes() for path in self.out.iterdir() if path.is_file()}


def python(*arguments, cwd=REPOSITORY, **variables):
    """Run Python with this repository on its path."""
    environment = {**os.environ, "PYTHONPATH": str(REPOSITORY), **variables}
    command = [sys.executable, *map(str, arguments)]
    return subprocess.run(command, cwd=cwd, env=environment, capture_output=True, text=True)
