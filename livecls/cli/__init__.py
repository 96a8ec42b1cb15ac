"""The command-line interface, with one module per command.

A command module's docstring and `EXAMPLES` are its --help text. `add_arguments(parser)` declares
its flags. `run_command(options)` executes it and returns the exit status, or None for 0. Expensive
imports are inside functions, so that --help starts quickly.
"""
