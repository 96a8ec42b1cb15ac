"""Few-shot enrollment (`teach`): from a few recordings to templates and thresholds."""
