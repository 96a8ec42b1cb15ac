"""Environment setup for run.py and test.py.

It runs before the project's interpreter is found, so it uses only Python 3.6's syntax and standard
library. It prints only to standard error.
"""
