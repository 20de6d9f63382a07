"""Presents plans: as text for a terminal, and as one self-contained page."""

from shardwise.plan.report.page import html_report
from shardwise.plan.report.text import comparison, text_report

__all__ = ["comparison", "html_report", "text_report"]
