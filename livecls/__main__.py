"""Entry point of the `livecls` command. SIGINT exits without a traceback, even during imports."""

import os
import sys

_SIGINT_EXIT_STATUS = 130
_WORKER_JOIN_TIMEOUT_S = 0.1  # Each owner has already waited for its own workers.


def main() -> int:
    """Run the command in `sys.argv` and return its exit status."""
    try:
        exit_status = _run_command()
    except SystemExit as exit_request:
        if not isinstance(exit_request.code, int):
            raise
        exit_status = exit_request.code
    except Exception as error:
        sys.excepthook(type(error), error, error.__traceback__)
        exit_status = 1
    _exit_if_workers_blocked(exit_status)
    return exit_status


def _exit_if_workers_blocked(exit_status: int) -> None:
    """Stop every worker, and skip interpreter shutdown if one outlives the timeout.

    A thread blocked on a device or a pipe may hold a lock that interpreter shutdown needs.
    """
    if not (workers := sys.modules.get("livecls.workers")):  # Most commands never import it.
        return
    from contextlib import suppress

    with suppress(KeyboardInterrupt, OSError):
        if workers.stop_all_workers(_WORKER_JOIN_TIMEOUT_S):
            return
        sys.stderr.flush()
        sys.stdout.flush()
    os._exit(exit_status)


def _run_command() -> int:
    is_interrupted = False

    def handle_sigint(*_: object) -> None:
        nonlocal is_interrupted
        is_interrupted = True
        raise KeyboardInterrupt

    def handle_unraisable(hook_arguments: "sys.UnraisableHookArgs") -> None:
        # Raised in a destructor, where Python ignores it.
        if hook_arguments.exc_type is KeyboardInterrupt:
            os._exit(_SIGINT_EXIT_STATUS)
        sys.__unraisablehook__(hook_arguments)

    try:
        import signal

        if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
            signal.signal(signal.SIGINT, handle_sigint)
        sys.unraisablehook = handle_unraisable
        from livecls.cli.main import dispatch_command

        return dispatch_command(sys.argv[1:])
    except BaseException as error:
        # An interrupted import may raise a library's own exception instead of KeyboardInterrupt.
        if is_interrupted or isinstance(error, KeyboardInterrupt):
            return _SIGINT_EXIT_STATUS
        raise


if __name__ == "__main__":
    sys.exit(main())
