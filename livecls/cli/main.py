"""Dispatch a command, and report expected errors as one line on standard error."""

import io
import os
import sys

from livecls.cli.parsing import parse_arguments
from livecls.errors import LiveclsError, is_closed_pipe
from livecls.text import print_error


def dispatch_command(arguments: list[str]) -> int:
    """Run the command in `arguments` (argv without the program), and return the exit status."""
    for name in ("stdin", "stdout", "stderr"):
        # Reopen a closed standard stream, or the next file opened would reuse its descriptor.
        if getattr(sys, name) is None:
            setattr(sys, name, open(os.devnull, "r+"))  # noqa: SIM115, PTH123
    # By default OpenBLAS starts one thread per core, and idle threads busy-wait.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    if isinstance(sys.stdout, io.TextIOWrapper):  # The locale may not encode every label.
        encoding = "utf-8" if sys.platform == "win32" else None
        sys.stdout.reconfigure(encoding=encoding, errors="backslashreplace")
    if "_ARGCOMPLETE" in os.environ:
        from livecls.cli.completion import complete_arguments

        complete_arguments()
    try:
        command_module, options = parse_arguments(arguments)
        exit_status: int = command_module.run_command(options) or 0
        sys.stdout.flush()
    except LiveclsError as error:
        print_error(error)
        return 1
    except OSError as error:
        if is_closed_pipe(error):
            # The reader closed the pipe. Redirect stdout, or the flush at exit would also fail.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            return 0
        print_error(
            f"Cannot use {error.filename or 'the output'} ({error.strerror}). Fix that and retry."
        )
        return 1
    return exit_status
