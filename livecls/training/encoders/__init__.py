"""Training and packaging of the pretrained encoders that enrollment (`teach`) uses."""
