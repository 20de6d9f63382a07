"""Checks sharding rules by computation, on a simulated mesh. It needs NumPy."""
