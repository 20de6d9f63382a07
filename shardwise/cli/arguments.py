"""The parser that every command uses, and the types of its options."""

import argparse
import os
import re
from fractions import Fraction
from typing import Any, NoReturn

from shardwise.number_text import read_integer

__all__: list[str] = []

STANDARD_STREAM = "-"
_SUFFIXED = re.compile(r"\s*(\d{1,9}(?:\.\d{1,9})?)\s*([km])i?\s*", re.IGNORECASE)


class Parser(argparse.ArgumentParser):
    """Refuses two different values for an option that takes one, where argparse keeps the last."""

    def __init__(self, prog: str, description: str) -> None:
        super().__init__(prog, description=description)
        self.register("action", None, _StoreOnce)

    def error(self, message: str) -> NoReturn:
        is_split = re.match(r"unrecognized arguments: [^-]", message)
        hint = '; put a value that has spaces in quotes, as in --mesh "dp=2 tp=4"'
        super().error(message + hint if is_split else message)


class _StoreOnce(argparse.Action):
    _is_given = False

    def __call__(
        self,
        parser: argparse.ArgumentParser,
        namespace: argparse.Namespace,
        values: Any,
        option_string: str | None = None,
    ) -> None:
        if option_string and self._is_given and values != getattr(namespace, self.dest):
            earlier = getattr(namespace, self.dest)
            raise argparse.ArgumentError(self, f"given twice, as {earlier} and {values}; keep one")
        self._is_given = True
        setattr(namespace, self.dest, values)


def count(text: str) -> int:
    """A number of tokens or examples: 8192, 8,192 or 8k. As for context lengths, k is 1024."""
    try:
        if not (found := _SUFFIXED.fullmatch(text)):
            return read_integer(text)
        amount = Fraction(found[1]) * (1024 if found[2] in "kK" else 1024**2)
        if amount.denominator == 1:
            return amount.numerator
    except ValueError:
        pass
    raise argparse.ArgumentTypeError(f"cannot read {text!r}; give a whole number, like 8192 or 8k")


def path(text: str) -> str:
    """A path or a name, where no standard stream would do."""
    if text == STANDARD_STREAM:
        raise argparse.ArgumentTypeError(
            "'-' would be standard input or output, which cannot be used here; "
            "give a path, or ./- for one of that name"
        )
    return output_path(text)


def output_path(text: str) -> str:
    """A path, or `-`. A shell leaves the ~ of `--json=~/plan.json` as it is."""
    return os.path.expanduser(text)
