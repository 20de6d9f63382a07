"""Traces with symbols for the batch and sequence sizes, which give graphs without PyTorch."""

__all__: list[str] = []
