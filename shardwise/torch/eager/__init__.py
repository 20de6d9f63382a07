"""Hands a plan to FSDP2 and DTensor, so that the module stays eager Python."""

from shardwise.torch.eager.apply import apply_plan

__all__ = ["apply_plan"]
