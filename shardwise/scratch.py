"""Folders for unfinished work, which a later process can clear away if their owner was killed.

The owner holds a lock on its folder, and the system drops that lock however the owner ends.
"""

import os
import shutil
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

__all__: list[str] = []

PREFIX = ".shardwise-staging-"
_SECONDS_IN_USE = 600  # where there are no locks, a younger folder may still have its owner


@contextmanager
def scratch_folder(parent: Path) -> Iterator[Path]:
    """A new folder in `parent`, removed on leaving. Abandoned ones beside it are removed first."""
    remove_abandoned(parent)
    with ExitStack() as cleanup:
        while True:
            folder = Path(tempfile.mkdtemp(prefix=PREFIX, dir=parent))
            cleanup.callback(shutil.rmtree, folder, ignore_errors=True)
            # Until it is locked, another process may take it for abandoned.
            if cleanup.enter_context(_lock(folder)) is not False and folder.exists():
                break
        try:
            yield folder
        finally:
            shutil.rmtree(folder, ignore_errors=True)  # while it is still ours


def abandoned(parent: Path, within: str = "") -> Iterator[Path]:
    """The scratch folders whose owners are gone. `within` is a pattern of subfolders to search."""
    for folder in sorted(parent.glob(os.path.join(within, f"{PREFIX}*"))):
        with suppress(OSError), _lock(folder) as is_free:
            if is_free is None:
                is_free = time.time() - folder.stat().st_mtime > _SECONDS_IN_USE
            if is_free and folder.is_dir():
                yield folder


def remove_abandoned(parent: Path) -> None:
    for folder in abandoned(parent):
        shutil.rmtree(folder, ignore_errors=True)


@contextmanager
def _lock(folder: Path) -> Iterator[bool | None]:
    """Whether the lock was free, and is now ours. None if the file system has no locks."""
    if sys.platform == "win32":
        yield None
        return
    import fcntl

    with ExitStack() as cleanup:
        is_free: bool | None = True
        try:
            descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
            cleanup.callback(os.close, descriptor)
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except (BlockingIOError, FileNotFoundError):
            is_free = False
        except OSError:
            is_free = None
        yield is_free
