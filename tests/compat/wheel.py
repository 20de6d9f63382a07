"""Asks the installed Paddle. Some valid calls crash it, so it answers in child processes."""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

from tests.compat.cases import answer


def with_paddles_answers(cases):
    """The cases, each with its answer, "raises" or "crashes" under "expect"."""
    cases = list(cases)
    served = subprocess.run(
        [sys.executable, "-m", "tests.compat.wheel"],
        input=json.dumps(cases),
        capture_output=True,
        text=True,
        errors="replace",
        cwd=Path(__file__).parents[2],
    )
    if served.returncode:
        raise RuntimeError(f"Paddle could not be asked:\n{served.stderr[-2000:]}")
    answers = json.loads(served.stdout.splitlines()[-1])
    return [case | {"expect": answered} for case, answered in zip(cases, answers, strict=True)]


def _paddle_api():
    import paddle
    from paddle.distributed.auto_parallel.static import dist_attribute

    paddle.disable_signal_handler()  # it can hang on a corrupt heap
    return SimpleNamespace(
        ProcessMesh=paddle.distributed.ProcessMesh,
        TensorDistAttr=dist_attribute.TensorDistAttr,
        DistTensorSpec=dist_attribute.DistTensorSpec,
        get_phi_spmd_rule=paddle.framework.core.get_phi_spmd_rule,
        int64=paddle.int64,
    )


def _until_a_crash(cases, api):
    """A fork spares the next batch the import of Paddle."""
    reading, writing = os.pipe()
    child = os.fork()
    if child == 0:
        with open(writing, "w") as pipe:
            for case in cases:
                signal.alarm(3)
                try:
                    answered = answer(case, api)
                except Exception:
                    answered = "raises"
                print(json.dumps(answered), file=pipe, flush=True)
        os._exit(0)
    os.close(writing)
    with open(reading) as pipe:
        answers = [json.loads(line) for line in pipe]
    os.waitpid(child, 0)
    return answers if len(answers) == len(cases) else [*answers, "crashes"]


def _serve():
    cases, api, answers = json.load(sys.stdin), _paddle_api(), []
    while len(answers) < len(cases):
        # A call that writes out of bounds must not spoil another rule's answers.
        rule = cases[len(answers)]["rule"]
        rest = cases[len(answers) :]
        count = next((at for at, case in enumerate(rest) if case["rule"] != rule), len(rest))
        answers += _until_a_crash(rest[:count], api)
    print(json.dumps(answers))


if __name__ == "__main__":
    _serve()
