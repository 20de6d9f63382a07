"""Finds the fastest layout of one model on one mesh."""
