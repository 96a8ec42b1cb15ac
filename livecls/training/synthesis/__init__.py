"""Synthesis of training examples and their targets."""
