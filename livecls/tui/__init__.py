"""The terminal UI: displays session updates and translates key presses into commands."""
