"""From a call to its result: remembered, by a compiled shortcut, or solved."""
