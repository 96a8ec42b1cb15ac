"""Detectors that turn a model's per-hop output into events."""
