"""Test suites, scoring and calibration."""
