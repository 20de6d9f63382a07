"""for_paddle.cc, compiled once against Paddle's wheel and asked through Paddle's registry."""

import json
import os
import random
import shutil
import subprocess
import sys
from collections import Counter
from importlib.util import find_spec
from pathlib import Path

import pytest

from generator import generate
from shardwise import Mesh
from tests.generator.notation_ops import DECLARED
from tests.generator.project import REPOSITORY, Project
from tests.targets.for_paddle.calls import Call, plain, random_calls

pytestmark = [
    pytest.mark.skipif(not find_spec("paddle"), reason="paddle is not installed"),
    pytest.mark.skipif(not shutil.which("g++"), reason="g++ is not installed"),
    pytest.mark.xdist_group("for_paddle"),
]

HERE, EXAMPLES = Path(__file__).parent, REPOSITORY / "examples" / "fused_ops"
ROUNDS = int(os.environ.get("SHARDWISE_PADDLE_ROUNDS", 40))  # of calls, for each op
UNLIKE_OURS = {"peak_of_sums", "convert", "with_positions", "elementwise_unary"}

spec = Mesh(a=2, b=2).parse


class Paddle:
    def __init__(self, process, registry, log):
        self._process, self.registry, self.log = process, registry, log

    def ask(self, questions):
        print(json.dumps(questions), file=self._process.stdin, flush=True)
        line = self._process.stdout.readline()
        assert line, f"Paddle died, asked about {questions[0][0]}:\n{self.log.read_text()}"
        return json.loads(line)

    def forward(self, name, *arguments):
        return self.ask([(name, "infer_forward", plain(arguments, whole=True))])[0]


@pytest.fixture(scope="module")
def paddle(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("paddle"))
    project.yaml.write_text("".join(t for name, t in DECLARED.items() if name != "add_rms_norm"))
    sources = [EXAMPLES / "ops.yaml", EXAMPLES / "backward.yaml", HERE / "ops.yaml", project.yaml]
    assert not generate(sources, out=project.out, targets=["paddle"]).warnings
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(project.root)
        registry = project.load("registry")

    home = Path(find_spec("paddle").origin).parent
    library, log = project.root / "rules.so", project.root / "log"
    command = ["g++", "-std=c++17", "-shared", "-fPIC", "-Wall", "-Wextra", "-Werror"]
    command += ["-D_GLIBCXX_ASSERTIONS", "-DPADDLE_WITH_CUSTOM_KERNEL", HERE / "harness.cc"]
    command += ["-I", project.out, "-isystem", home / "include"]
    command += ["-isystem", home / "include" / "third_party", "-L", home / "libs"]
    command += ["-lphi_core", "-lcommon", "-o", library]
    built = subprocess.run(command, capture_output=True, text=True)
    assert not built.returncode, built.stderr[:4000]

    command = [sys.executable, "-P", "-W", "ignore", HERE / "server.py", library]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with (
        log.open("w") as errors,
        subprocess.Popen(command, stderr=errors, text=True, **pipes) as process,
    ):
        yield Paddle(process, registry, log)


def test_answers_equal_ours_on_random_calls(paddle):
    seen = Counter()
    for op in map(paddle.registry.get, paddle.registry.names()):
        if op.forward or op.name in UNLIKE_OURS:
            continue
        rng = random.Random(op.name)
        calls = [call for _ in range(ROUNDS) for call in random_calls(op, rng)]
        for call, theirs in zip(calls, paddle.ask([c.question() for c in calls]), strict=True):
            ours = call.our_answer()
            if ours is None:
                assert f"(InvalidArgument) {call.op.name}: " in theirs, call
                seen["refused"] += 1
                continue
            assert theirs == ours, call
            seen["gradient" if call.op.forward else "reverse" if call.wanted else "forward"] += 1
            tensors = [t for t in (*ours[0], *ours[1]) if isinstance(t, dict)]
            seen["pending"] += any(t["partial"] for t in tensors)
            seen["stacked"] += any(len(axes) > 1 for t in tensors for axes in t["dims"])
    print(dict(seen))
    assert min(seen["forward"], seen["reverse"], seen["gradient"]) >= 500
    assert min(seen["refused"], seen["pending"], seen["stacked"]) >= 100


def test_the_functions_fit_paddles_macros(paddle):
    xs = [spec("f32[4@a, 2]"), spec("f32[4, 6@b]")]
    ours = Call(paddle.registry.get("join"), [xs, 1]).our_answer()
    assert paddle.forward("join_as_custom_op", xs, 1) == ours
    args = [spec("f32[4@a, 2@b]"), spec("f32[2]"), None, 1e-5, 1]
    ours = Call(paddle.registry.get("my_layer_norm"), args).our_answer()
    assert paddle.forward("layer_norm_by_macro", *args) == ours


def test_a_clash_is_reported_and_paddle_keeps_its_rule(paddle):
    x = spec("f32[4@a]")
    assert paddle.forward("elementwise_unary", x) == plain([[x], [x]])
    assert paddle.forward("our_unary", x) == plain([[x.replicated()], [x.replicated()]])
    warnings = [line for line in paddle.log.read_text().splitlines() if "shardwise" in line]
    assert len(warnings) == 1 and "already has a rule named elementwise_unary" in warnings[0]


@pytest.mark.parametrize(
    "name, args, required, outputs",
    [
        # A kernel would get all of h.
        ("heads", ["f32[4@a, 8@b]", 4], "f32[4@a, 8]", ["f32[4@a, 4, 2]"]),
        ("peak_of_sums", ["f32[4@a, 4@b]"], "f32[4@a, 4]", ["f32[]{a:max}"]),
        ("with_positions", ["f32[4]{a:sum}"], "f32[4]", ["f32[4]", "i64[4]"]),
        ("convert", ["f32[4]{a:sum}", {"dtype": "int32"}], "f32[4]", ["i32[4]"]),
        ("convert", ["f32[4]{a:sum}", {"dtype": "float16"}], "f32[4]{a:sum}", ["f16[4]{a:sum}"]),
    ],
)
def test_what_paddle_cannot_hold_is_resolved_first(paddle, name, args, required, outputs):
    found = paddle.forward(name, spec(args[0]), *args[1:])
    assert found == plain([[spec(required)], [*map(spec, outputs)]])


def test_an_axis_in_strides_is_gathered(paddle):
    x = spec("f32[8@a, 4@b]")
    strided = plain(x, whole=True) | {"split": {0: 2}}
    whole = spec("f32[8, 4@b]")
    assert paddle.forward("my_multiply", x, strided) == plain([[whole, whole], [whole]])


X = plain(spec("f32[4@a, 6]"), whole=True)


@pytest.mark.parametrize(
    "name, args, words",
    [
        (
            "affine",
            [X, X, None],
            "affine: w of shape [4, 6] has size 4 at axis 0, but that must be 6",
        ),
        ("affine", [X, None, None], "affine: w is required, but it is absent"),
        ("sum_along", [X, 2, True], "axis is 2, but x of shape [4, 6] allows -2 to 1"),
        ("sum_along", [X, 0.5, True], "Attribute 0 must be an integer or a bool"),
        ("pile", [[X], 2**31 - 1], "does not fit the rule, where axis is 2147483647"),
        ("my_multiply", [X, X | {"mesh": [[4, 5], [6, 7]]}], "y is on the mesh"),
        ("peak", [X | {"dims": [[0], [0]]}], "x of shape [4, 6] uses mesh axis 0 twice"),
        ("peak", [X | {"dims": [[2], []]}], "uses mesh axis 2, which the mesh lacks"),
        ("peak", [X | {"dims": [[0]]}], "has a dims_mapping of 1 entries"),
    ],
)
def test_bad_calls_are_refused_with_their_cause(paddle, name, args, words):
    assert words in paddle.forward(name, *args)
