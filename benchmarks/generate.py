"""How the generator's time and memory grow with its input, and what an edit to one op costs.

    python -m benchmarks.generate [--copies 10] [FILE...]

The files default to the repository's own. Each run is a new process, with black included.
"""

import argparse
import os
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

REPOSITORY = Path(__file__).resolve().parent.parent

_OP_NAME = re.compile(r"^((?:- op|- backward_op|  backward|  forward) *: *)(?=\w)", re.MULTILINE)
_NEW_OP = "\n- op : added\n  args : (Tensor x)\n  output : Tensor(out)\n"


class Cost(NamedTuple):
    seconds: float
    cpu_seconds: float
    megabytes: float

    def __str__(self) -> str:
        return f"{self.seconds:6.2f} s, {self.cpu_seconds:6.2f} s of CPU, {self.megabytes:4.0f} MB"


def generate(files: Sequence[Path], out: Path) -> Cost:
    command = [sys.executable, "-m", "generator", "--lenient", "--out", out, "--ops", *files]
    start = time.perf_counter()
    with subprocess.Popen(
        command, cwd=REPOSITORY, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
    ) as process:
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit("generation failed; run `shardwise generate --lenient` on the files to see why")
    unit = 1 if sys.platform == "darwin" else 1024
    cpu_seconds = usage.ru_utime + usage.ru_stime
    return Cost(time.perf_counter() - start, cpu_seconds, usage.ru_maxrss * unit / 1e6)


def copies_of(files: Sequence[Path], count: int, directory: Path) -> list[Path]:
    """The files with each op `count` times, under new names, so that no two format alike."""
    directory.mkdir()
    paths = [directory / f"{number}.yaml" for number in range(len(files))]
    for file, path in zip(files, paths):
        text = file.read_text(encoding="utf-8")
        renamed = [_OP_NAME.sub(rf"\1c{copy}_", text) for copy in range(count)]
        path.write_text("\n".join(renamed), encoding="utf-8")
    return paths


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    own = [REPOSITORY / "ops.yaml", REPOSITORY / "backward.yaml"]
    parser.add_argument("files", nargs="*", type=Path, default=own)
    parser.add_argument("--copies", type=int, default=10)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        files = copies_of(options.files, 1, scratch / "once")
        once = generate(files, scratch / "small")
        print(f"from nothing      {once}")
        with files[0].open("a", encoding="utf-8") as file:
            file.write(_NEW_OP)
        print(f"after adding an op{generate(files, scratch / 'small')}")
        many = generate(copies_of(options.files, options.copies, scratch / "many"), scratch / "big")
        print(f"{f'{options.copies} copies':18}{many}")
    print(
        f"{options.copies} times the input: {many.cpu_seconds / once.cpu_seconds:.1f} times the "
        f"CPU time, {many.megabytes / once.megabytes:.1f} times the memory"
    )


if __name__ == "__main__":
    main()
