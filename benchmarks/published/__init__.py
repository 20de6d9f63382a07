"""Predicts training runs that others have measured. The runs are not part of this project."""
