"""Presents estimates: as text, as one self-contained page, and as a trace for Perfetto."""

from shardwise.cost.report.page import html_report
from shardwise.cost.report.text import comparison, peak_report, text_report
from shardwise.cost.report.trace import chrome_trace

__all__ = ["chrome_trace", "comparison", "html_report", "peak_report", "text_report"]
