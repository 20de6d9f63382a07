"""Presents what searches found: as text, as one self-contained page, and as JSON."""
