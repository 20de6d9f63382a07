"""Turns a request to terminate into an exception, so that it cleans up as Ctrl-C does."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager

__all__: list[str] = []


class Terminated(KeyboardInterrupt):
    def __init__(self, signal_number: int) -> None:
        self.signal_number = signal_number


@contextmanager
def termination_raises() -> Iterator[None]:
    """A signal that is ignored, as under nohup, or that the caller handles, is left alone."""

    def terminate(signal_number: int, _: object) -> None:
        raise Terminated(signal_number)

    is_main = threading.current_thread() is threading.main_thread()
    wanted = [each for each in signal.Signals if is_main and each.name in ("SIGTERM", "SIGHUP")]
    taken = [each for each in wanted if signal.getsignal(each) is signal.SIG_DFL]
    for each in taken:
        signal.signal(each, terminate)
    try:
        yield
    finally:
        for each in taken:
            signal.signal(each, signal.SIG_DFL)
