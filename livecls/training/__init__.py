"""Example synthesis, model fitting and packaging. Inference never imports this package."""
