"""Lays down the steps of each block, and counts what they send and hold."""
