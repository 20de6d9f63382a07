"""Sets the drop-in's answers beside Paddle's, and sorts the differences into kinds."""

import re
from collections import Counter, defaultdict

from shardwise.compat.paddle.families import ALIASES, BINARY, UNARY
from tests.compat.cases import answer, text
from tests.compat.judge import Unjudged, fault

# Rules whose forward answer is Paddle's whenever that is sound, and no axis of size 1 is sharded.
EXACT = {
    *UNARY,
    *BINARY,
    *["multiply", "where", "gelu", "add_n", "matmul", "softmax", "log_softmax", "layer_norm"],
    *["sum", "prod", "max", "min", "amax", "amin", "all", "any", "mean_all", "reduce_base"],
    *["frobenius_norm", "squared_l2_norm", "p_norm", "logsumexp", "argmax", "argmin"],
    *["reshape", "flatten", "squeeze", "unsqueeze", "transpose", "split", "split_with_num"],
    *["embedding", "c_embedding", "flash_attention"],
}
SAME, SOUND, UNJUDGED = "the same answer", "another sound answer", "too large to simulate"
NO_ANSWER = {"raises": "Paddle raises", "crashes": "Paddle crashes"}


class Agreement:
    """`cases` have Paddle's answer, "raises" or "crashes" under "expect"."""

    def __init__(self, cases, most_elements):
        self.kinds = defaultdict(list)
        self.faults = []  # in our answers
        self.unjudged = 0  # of our answers
        for case in cases:
            ours = answer(case)
            self.kinds[_kind(case, ours, most_elements)].append(case)
            try:
                if found := fault(case, ours, most_elements):
                    self.faults.append(f"{text(case)} gives {text(ours)}: {found}")
            except Unjudged:
                self.unjudged += 1
        self.counts = Counter({kind: len(cases) for kind, cases in self.kinds.items()})

    @property
    def answered(self):
        return sum(n for kind, n in self.counts.items() if kind not in NO_ANSWER.values())

    @property
    def sound(self):
        """An answer of Paddle's that could not be judged counts against us."""
        return self.counts[SAME] + self.counts[SOUND] + self.counts[UNJUDGED]

    @property
    def inexact(self):
        return [
            f"{text(case)}: Paddle gives {text(case['expect'])}"
            for case in self.kinds[SOUND]
            if case["direction"] == "forward"
            and ALIASES.get(case["rule"], case["rule"]) in EXACT
            and not re.search(r"\b1@", text(case))
        ]


def _kind(case, ours, most_elements):
    theirs = case["expect"]
    if isinstance(theirs, str):
        return NO_ANSWER[theirs]
    if theirs == ours:
        return SAME
    try:
        found = fault(case, theirs, most_elements)
    except Unjudged:
        return UNJUDGED
    return kind_of_fault(found, theirs, ours) if found else SOUND


def kind_of_fault(found, theirs, ours):
    if found.startswith("malformed"):
        return "a malformed attribute"
    if "empty shard" in found:
        return "an empty shard"
    if _dims(list(theirs.values())) == _dims(list(ours.values())):
        return "a wrong partial mark"
    return "shards that do not fit" if "shape" in found or "fails" in found else "wrong values"


def _dims(placed):
    return [_dims(item) for item in placed] if isinstance(placed, list) else placed["dims"]
