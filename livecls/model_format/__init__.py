"""The model file: its card, its archive, and lookup by name."""
