"""Cases that are kept outside the repository, run by the script that comes with them."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
CASES = ROOT.parent / "shared" / "conformance"

pytestmark = pytest.mark.skipif(not CASES.is_dir(), reason="the conformance cases are not here")


def differing_cases(name):
    command = [sys.executable, CASES / "native.py", CASES / name]
    environment = {**os.environ, "PYTHONPATH": str(ROOT)}
    *problems, total = subprocess.run(
        command, env=environment, capture_output=True, text=True
    ).stdout.splitlines()
    assert total.startswith("matched")
    return {problem.partition(":")[0] for problem in problems}


def test_founding_cases():
    assert differing_cases("founding.jsonl") == set()


def test_gradient_cases():
    # Paddle lays out `updates` unlike its gradient there. Only its shape is read, so no data moves
    # either way, but a device sizes its share of the gradient by its share of `updates`.
    assert differing_cases("gradients.jsonl") == {"scatter_grad/updates-sharded"}
