"""Simulation of rooms, noise and microphones."""
