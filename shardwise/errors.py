"""The error that bad input raises."""

from collections.abc import Iterable

__all__ = ["ShardingError"]


class ShardingError(ValueError):
    """A mesh, a tensor or a call that makes no sense. The message says what is allowed."""


class NoGradientError(ShardingError):
    """Autograd has no formula for a PyTorch operator."""


def did_you_mean(word: object, known: Iterable[str]) -> str:
    """A sentence to append to a message, or nothing if no known word is close."""
    from difflib import get_close_matches

    names = list(known)
    same = [name for name in names if name.casefold() == str(word).casefold()]
    close = same or get_close_matches(str(word), names, n=1)
    return f" Did you mean {close[0]!r}?" if close else ""
