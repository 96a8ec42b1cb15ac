"""Turns the verdicts in an event log into examples that correct later events."""
