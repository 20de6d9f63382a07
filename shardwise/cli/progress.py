"""Says on standard error what a long step is doing."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import count
from threading import Event, Thread

from shardwise.plan.report.text import printable

_SECONDS_BETWEEN_LOG_LINES = 15
_BAR = 20  # characters


@contextmanager
def progress(activity: str) -> Iterator[Callable[[float], None]]:
    """Silent for the first second. Then a line that rewrites itself, or in a log a few lines.

    It yields a function, which takes the share that is done and adds a bar.
    """
    done, is_terminal, bar = Event(), sys.stderr.isatty(), ""

    def advance(share: float) -> None:
        nonlocal bar
        bar = f" [{'#' * round(share * _BAR):{_BAR}}] {share:.0%},"

    def tick() -> None:
        for seconds in count(1):
            if done.wait(1):
                break
            line = f"{printable(activity)}...{bar} {seconds} s"
            if is_terminal:
                print(f"\r\x1b[K{line}", end="", file=sys.stderr, flush=True)
            elif seconds % _SECONDS_BETWEEN_LOG_LINES == 1:
                print(line, file=sys.stderr, flush=True)
        if is_terminal and seconds > 1:
            print("\r\x1b[K", end="", file=sys.stderr, flush=True)

    ticker = Thread(target=tick, daemon=True)
    ticker.start()
    try:
        yield advance
    finally:
        done.set()
        ticker.join()
