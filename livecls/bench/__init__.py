"""Benchmarks of CPU time, memory and startup time, relative to other keyword spotters."""
