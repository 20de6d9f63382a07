"""Formats Python with black, one top-level block at a time.

Black is most of a run's cost. Its results are remembered, so an edit to one op formats one op.
"""

import json
import re
from contextlib import suppress
from hashlib import sha256
from importlib.metadata import version
from pathlib import Path

from shardwise.files import write_atomically

LINE_LENGTH = 100

_CACHE_VERSION = 2
_BETWEEN_BLOCKS = re.compile(r"\n{3,}(?=\S)")


class Formatter:
    def __init__(self, cache_file: Path) -> None:
        self._cache_file = cache_file
        self._stamp = [_CACHE_VERSION, version("black"), LINE_LENGTH]
        self._remembered = self._read_cache()
        self._used: dict[str, str] = {}

    def format(self, code: str) -> str:
        """Raises ValueError if the code is not Python."""
        try:
            return "\n\n".join(map(self._block, _BETWEEN_BLOCKS.split(code.strip())))
        except ValueError:  # a user's template may have blank lines inside a string or a bracket
            return self._block(code)

    def save(self) -> None:
        """Remember this run's blocks, and no others. A cache is not worth an error."""
        if self._used == self._remembered:
            return
        with suppress(OSError):
            self._cache_file.parent.mkdir(exist_ok=True)
            blocks = json.dumps(self._used)
            write_atomically(self._cache_file, f"{self._seal(blocks)}\n{blocks}")

    def _block(self, code: str) -> str:
        key = _digest(code)
        self._used[key] = self._remembered.get(key) or _black(code)
        return self._used[key]

    def _read_cache(self) -> dict[str, str]:
        with suppress(OSError, ValueError):
            seal, _, blocks = self._cache_file.read_text(encoding="utf-8").partition("\n")
            if seal == self._seal(blocks):
                return dict(json.loads(blocks))
        return {}

    def _seal(self, blocks: str) -> str:
        """Differs if the cache is damaged, or was made by another version."""
        return f"{self._stamp} {_digest(blocks)}"


def _digest(text: str) -> str:
    return sha256(text.encode()).hexdigest()


def _black(code: str) -> str:
    # Slow to import, and not needed when every block is remembered.
    from black import format_str
    from black.mode import Mode, TargetVersion

    # Left to guess the version, black would guess an older one from a block than from its file.
    return format_str(code, mode=Mode({TargetVersion.PY311}, line_length=LINE_LENGTH))
