"""Keeps imported configs in the user's cache folder. A hit imports no PyTorch or transformers."""

__all__: list[str] = []
