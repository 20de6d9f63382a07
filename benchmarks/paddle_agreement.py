"""How often the drop-in gives Paddle's answer: `python -m benchmarks.paddle_agreement`."""

import argparse
import json
import sys
from collections import Counter
from pathlib import Path

from tests.compat.agreement import SAME, Agreement
from tests.compat.cases import answer, random_cases, text
from tests.compat.shapes import DRAWS
from tests.compat.wheel import with_paddles_answers


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("rules", nargs="*", metavar="RULE", help="by default, all of Paddle's")
    add("--seed", type=int, default=0)
    add("--each", type=int, default=20, help="calls per rule and direction")
    add("--recorded", type=Path, metavar="FILE", help="JSON lines to use in place of random calls")
    add("--most-elements", type=int, default=2_000_000, help="in a tensor that is simulated")
    add("--show", type=int, default=0, metavar="N", help="print N cases of each kind")
    options = parser.parse_args()
    if unknown := set(options.rules) - DRAWS.keys():
        parser.error(f"Paddle has no rule named {', '.join(sorted(unknown))}")
    if options.recorded:
        cases = [json.loads(line) for line in options.recorded.read_text().splitlines()]
        cases = [case for case in cases if case["rule"] in (options.rules or DRAWS)]
    else:
        cases = with_paddles_answers(
            random_cases(options.seed, options.each, options.rules or DRAWS)
        )
    agreement = Agreement(cases, options.most_elements)
    _report(agreement, options.show)
    return 1 if agreement.faults or agreement.inexact else 0


def _report(agreement: Agreement, show: int) -> None:
    for kind, count in agreement.counts.most_common():
        differing = [] if kind == SAME else agreement.kinds[kind]
        rules = Counter(case["rule"] for case in differing).most_common(4)
        print(f"{count:6}  {kind:24}  {', '.join(f'{rule} {n}' for rule, n in rules)}")
        for case in sorted(differing, key=lambda case: len(text(case)))[:show]:
            print(
                f"\t{text(case)}\n\t  Paddle {text(case['expect'])}\n\t  ours {text(answer(case))}"
            )
    same = agreement.counts[SAME]
    for total, what in (agreement.answered, "answers"), (agreement.sound, "sound answers"):
        print(f"{same} of Paddle's {total} {what} are ours ({same / max(total, 1):.2%})")
    print(f"{len(agreement.faults)} of ours are wrong, {agreement.unjudged} were not simulated")
    print(*agreement.faults, *agreement.inexact, sep="\n")


if __name__ == "__main__":
    sys.exit(main())
