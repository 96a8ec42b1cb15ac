"""Engines that run a model's streaming step."""
