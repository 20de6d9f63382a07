"""Name patterns: `*` is any text, dots too, and `{a,b}` is either word."""

import re
from collections.abc import Iterable, Iterator
from difflib import get_close_matches
from fnmatch import translate
from functools import lru_cache

from shardwise.errors import ShardingError

__all__: list[str] = []

_CHOICE = re.compile(r"\{([^{}]*)\}")
_INDEX = re.compile(r"(?<![^.])\d+(?![^.])")
_WILDCARD = re.compile(r"[*?]")
_MOST_SPELLINGS = 1000
# What PEFT, `torch.compile` and PyTorch's checkpoint wrapper add to the names inside them.
_WRAPPERS = re.compile(
    r"^base_model\.model\.|(?<![^.])(?:_orig_mod|_checkpoint_wrapped_module)\."
    r"|\.(?:base_layer|original_module|modules_to_save\.[^.]+)(?=\.)"
)
_WRAPPER_WORDS = ("base_", "_mod", "modules_")  # one is in each of those, and is quicker to find


def unwrapped(name: str) -> str:
    """The name that a parameter or module had before its model or its layer was wrapped."""
    return _WRAPPERS.sub("", name)


def matching(pattern: str, names: Iterable[str]) -> list[str]:
    return list(NameList(names).matching(pattern))


class NameList:
    """Names to match many patterns against. Each also answers to its unwrapped name."""

    def __init__(self, names: Iterable[str]) -> None:
        self.names = list(names)
        self._text = "\n".join(["", *self.names, ""])
        self._unwrapped: list[str] = []
        if any(word in self._text for word in _WRAPPER_WORDS):
            self._unwrapped = list(map(unwrapped, self.names))
            self._text += "\n".join([*self._unwrapped, ""])

    def matching(self, pattern: str) -> Iterator[str]:
        spellings = _spellings(pattern)
        # `*.head` also means a `head` at the top.
        spellings += [spelling[2:] for spelling in spellings if spelling.startswith("*.")]
        # Most of a shipped layout is about other models, and compiling is the slow part.
        possible = tuple(filter(self._has_the_words_of, spellings))
        if not possible:
            return iter(())
        match = _compiled(possible).match
        if not self._unwrapped:
            return filter(match, self.names)
        return (name for name, own in zip(self.names, self._unwrapped) if match(name) or match(own))

    def _has_the_words_of(self, spelling: str) -> bool:
        return all(word in self._text for word in _WILDCARD.split(f"\n{spelling}\n"))


@lru_cache(maxsize=1024)
def _compiled(spellings: tuple[str, ...]) -> re.Pattern[str]:
    return re.compile("|".join(translate(text.replace("[", "[[]")) for text in spellings))


def _spellings(pattern: str) -> list[str]:
    spellings = [""]
    for position, part in enumerate(_CHOICE.split(pattern)):
        words = [word.strip() for word in part.split(",")] if position % 2 else [part]
        spellings = [start + word for start in spellings for word in words]
        if len(spellings) > _MOST_SPELLINGS:
            raise ShardingError(f"{pattern!r} has too many alternatives; use * for some")
    return spellings


def generalized(name: str) -> str:
    """The pattern for a name and its like in other layers."""
    return _INDEX.sub("*", name)


def suggestion(pattern: str, names: Iterable[str]) -> str:
    """A sentence to append to a message: a pattern that does match, or some of the names."""
    known = list(dict.fromkeys(map(generalized, names)))
    for longer in f"*.{pattern}", f"{pattern}.weight", f"*.{pattern}.weight":
        if matching(longer, known):
            return f" Did you mean {longer!r}?"
    options = known
    if pattern.startswith("*."):
        depth = pattern.count(".")
        options = known + ["*." + ".".join(name.split(".")[-depth:]) for name in known]
    if close := get_close_matches(pattern, options, n=1):
        return f" Did you mean {close[0]!r}?"
    more = ", ..." if len(known) > 5 else ""
    return f" The model has {', '.join(known[:5]) or 'none'}{more}."
