"""The test suite of each task."""
