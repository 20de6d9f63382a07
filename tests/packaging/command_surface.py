"""Describes the command lines that a program accepts, and tells which a later one reads otherwise.

Both go through `main`, as a user does, and stop it once its arguments are parsed.
"""

import argparse
import io
from contextlib import redirect_stderr, redirect_stdout, suppress
from unittest.mock import patch


class _Parsed(BaseException):
    pass


def _parse(main, words):
    """The parser that read the words, and the options or else the exit code that they gave."""

    def stopping(name):
        parse = getattr(argparse.ArgumentParser, name)

        def stop(parser, *args, **keywords):
            raise _Parsed(parser, vars(parse(parser, *args, **keywords)))

        return patch.object(argparse.ArgumentParser, name, stop)

    try:
        with (
            stopping("parse_args"),
            stopping("parse_intermixed_args"),
            redirect_stdout(io.StringIO()),
            redirect_stderr(io.StringIO()),
        ):
            return None, main(words)
    except _Parsed as parsed:
        return parsed.args
    except SystemExit as stop:
        return None, stop.code


def describe(main, command):
    """`command` is the words before the options."""
    parsers = []
    with patch.object(argparse.ArgumentParser, "print_help", lambda self: parsers.append(self)):
        _parse(main, [*command, "--help"])
    actions = parsers[0]._actions
    flags = {flag: action for action in actions for flag in action.option_strings}
    positional = [action for action in actions if not action.option_strings]
    needed = [action for action in positional if action.nargs not in ("?", "*")]
    return {
        "fewest": [_values(action)[0] for action in needed],
        "most": [word for action in positional for word in _values(action)],
        "flags": {flag: _flag(flag, action, flags) for flag, action in flags.items()},
    }


def _values(action):
    if action.nargs == 0:
        return []
    if action.choices:
        return [str(next(iter(action.choices)))]
    word = {int: "7", float: "7.5"}.get(action.type) or _accepted(action)
    return [word, word + "2"] if action.nargs in ("*", "+") else [word]


def _accepted(action):
    for word in action.dest, "7", "0.25", "7s":
        with suppress(argparse.ArgumentTypeError, ValueError):
            (action.type or str)(word)
            return word
    raise ValueError(f"add a value that {action.dest} accepts")


def _flag(flag, action, flags):
    prefixes = [flag[:length] for length in range(3, len(flag))]
    found = {
        "values": _values(action),
        "choices": list(map(str, action.choices or ())),
        "required": action.required,
        "repeats": isinstance(action, argparse._AppendAction),
        "abbreviations": [p for p in prefixes if sum(f.startswith(p) for f in flags) == 1],
        "default": _default(action),
    }
    return {key: value for key, value in found.items() if value}


def _default(action):
    """None stands for a default that is worked out later, and so cannot be compared."""
    return None if action.default in (None, argparse.SUPPRESS) else repr(action.default)


def breaks(main, command, old):
    """The command lines of `old` that `main` refuses, or takes to mean something else."""
    name = " ".join(["shardwise", *command])

    def parsed(positional, words=(), instead_of=None):
        required = [
            word
            for flag, described in old["flags"].items()
            if described.get("required") and flag != instead_of
            for word in (flag, *described["values"])
        ]
        return _parse(main, [*command, *positional, *required, *words])

    parser, _ = parsed(old["fewest"])
    if parser is None:
        yield f"{name}: it is gone, or needs more arguments"
        return
    if not _holds(parsed(old["most"])[1], old["most"]):
        yield f"{name}: it no longer takes {old['most']}"
    for flag, described in old["flags"].items():

        def meaning(*words, flag=flag):
            return parsed(old["fewest"], words, flag)[1]

        values, action = described.get("values", []), parser._option_string_actions.get(flag)
        full = meaning(flag, *values)
        if action is None or not (full == 0 or _holds(full, values)):
            yield f"{name} {' '.join([flag, *values])}: it is no longer accepted"
            continue
        if "default" in described and _default(action) not in (None, described["default"]):
            yield f"{name} {flag}: its default was {described['default']}, and is {action.default}"
        for choice in described.get("choices", ()):
            if not _holds(meaning(flag, choice), [choice]):
                yield f"{name} {flag} {choice}: it is no longer a choice"
        if described.get("repeats") and not _holds(meaning(flag, "1", flag, "2"), ["1", "2"]):
            yield f"{name} {flag}: it can no longer be repeated"
        for short in described.get("abbreviations", ()):
            if meaning(short, *values) != full:
                yield f"{name} {short}: it no longer means {flag}"


def _holds(options, words):
    """Whether a command line was accepted, and each of these words kept."""
    if not isinstance(options, dict):
        return False
    lists = [value if isinstance(value, list) else [value] for value in options.values()]
    items = [item for value in lists for item in value]
    numbers = [f"{item:g}{unit}" for item in items if type(item) is float for unit in ("", "s")]
    return {*words} <= {*map(str, items), *numbers}
