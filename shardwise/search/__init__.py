"""Finds how to shard a model. It needs the `search` extra."""

from shardwise.search.inner.problem import FoundLayout
from shardwise.search.inner.search import find_layout
from shardwise.search.outer.result import Candidate, SearchResult
from shardwise.search.outer.search import search
from shardwise.search.report.page import html_report
from shardwise.search.report.text import text_report

__all__ = [
    "Candidate",
    "FoundLayout",
    "SearchResult",
    "find_layout",
    "html_report",
    "search",
    "text_report",
]
