"""Runs a command line in this process."""

import shlex

from shardwise.cli import main


def run_line(capsys, line, status=0):
    """What it prints, or for bad input its error."""
    try:
        found = main(shlex.split(line))
    except SystemExit as stop:
        found = stop.code
    printed = capsys.readouterr()
    assert found == status, printed
    return printed.err if status == 2 else printed.out
