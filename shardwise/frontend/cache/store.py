"""The cache's files. One that cannot be read or written costs an import, and nothing else.

An entry has three lines of JSON: a header with a checksum, the sizes that it holds for, and the
trace. Entries with one key differ in those sizes.
"""

from __future__ import annotations

import hashlib
import json
import os
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from shardwise.files import write_atomically
from shardwise.frontend.cache import codec
from shardwise.frontend.symbolic.sizes import Domain
from shardwise.frontend.symbolic.trace import Trace

FOLDER_VARIABLE = "SHARDWISE_CACHE_DIR"
MAX_BYTES = 128 * 2**20

_VERSION = 1
_SUFFIX = ".shardwise-trace"


def folder() -> Path:
    if chosen := os.environ.get(FOLDER_VARIABLE):
        return Path(os.path.expanduser(chosen))
    try:
        from platformdirs import user_cache_dir
    except ModuleNotFoundError as error:  # transformers was installed without our `hf` extra
        raise FileNotFoundError("there is no cache folder without platformdirs") from error
    return Path(user_cache_dir("shardwise", appauthor=False))


def find(key: str, given: Mapping[str, int | None]) -> tuple[Domain, Trace] | None:
    """An entry whose guards hold at these sizes. A damaged one is removed."""
    for path in _entries(key):
        with suppress(OSError):
            header, _, body = path.read_bytes().partition(b"\n")
            if header != _header(key, body).encode():
                path.unlink()
                continue
            guards, trace = body.splitlines()
            if (domain := codec.loads(guards)).resolve(given):
                with suppress(OSError):
                    os.utime(path)  # so that it is among the last to be removed
                return domain, codec.loads(trace)
    return None


def is_writable() -> bool:
    with suppress(OSError):
        folder().mkdir(mode=0o700, parents=True, exist_ok=True)
        return os.access(folder(), os.W_OK)
    return False


def keep(key: str, domain: Domain, trace: Trace) -> None:
    guards = codec.dumps(domain)
    name = f"{key}-{hashlib.sha256(guards.encode()).hexdigest()[:16]}{_SUFFIX}"
    body = f"{guards}\n{codec.dumps(trace)}\n"
    with suppress(OSError):
        write_atomically(folder() / name, f"{_header(key, body.encode())}\n{body}")
    _trim()


def _header(key: str, body: bytes) -> str:
    checksum = hashlib.sha256(key.encode() + body).hexdigest()
    return json.dumps({"format": "shardwise-cache", "version": _VERSION, "sha256": checksum})


def _entries(key: str = "") -> list[Path]:
    with suppress(OSError):
        return sorted(folder().glob(f"{key}*{_SUFFIX}"))
    return []


def _trim() -> None:
    """Remove the entries that were used longest ago. Another command may be doing the same."""
    entries = []
    for path in _entries():
        with suppress(OSError):
            status = path.stat()
            entries.append((status.st_mtime_ns, status.st_size, path))
    total = 0
    for _, size, path in sorted(entries, reverse=True):
        total += size
        if total > MAX_BYTES:
            with suppress(OSError):
                path.unlink()
