"""Summaries, timelines, exports and HTML reports of an event log."""
