"""Streaming inference: models, streams, the inference thread and the listener."""
