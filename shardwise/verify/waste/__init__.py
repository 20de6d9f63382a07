"""Needless reshards: finding them, and the recorded reasons for those that are accepted."""
