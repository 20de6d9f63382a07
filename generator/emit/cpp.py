"""Users' text in C++, where it must stay text."""

import textwrap

_WIDTH = 100


def cpp_string(text: str) -> str:
    """A string literal. Octal escapes, unlike hexadecimal ones, cannot run into what follows."""
    escaped = [
        chr(byte) if 32 <= byte < 127 and byte not in b'"\\?' else f"\\{byte:03o}"
        for byte in text.encode(errors="backslashreplace")
    ]
    return f'"{"".join(escaped)}"'


def cpp_comment(text: str) -> str:
    """Lines of `//` comments."""
    printable = [c if c.isprintable() else ascii(c)[1:-1] for c in " ".join(text.split())]
    lines = textwrap.wrap("".join(printable), _WIDTH - len("// ") * 2, break_on_hyphens=False)
    # A backslash at the end of a line, or its trigraph, would take the next line in.
    closed = [line + " //" * line.endswith(("\\", "??/")) for line in lines]
    return "\n".join(f"// {line}" for line in closed) or "//"
