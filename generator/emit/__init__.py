"""Renders bound ops as text: one emitter per target, each with its templates."""
