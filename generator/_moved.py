"""The modules of release 0.1.0 that were in this package, and where they are."""

from shardwise.moved import redirect

_FOLDERS = {
    "parse": ("defaults", "entries", "loader", "signature", "splitting"),
    "check": ("binding", "links"),
    "emit": ("catalog", "formatting", "python", "render"),
}

redirect(
    {name: f"{folder}.{name}" for folder, names in _FOLDERS.items() for name in names},
    below=__name__.rpartition(".")[0],  # `generator` in a checkout, `shardwise.generator` installed
)
