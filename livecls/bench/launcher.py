"""Run a command and print its resource usage as JSON.

Usage: launcher.py DURATION_S COLUMNS ROWS COMMAND...

A child's peak RSS starts at its parent's, so the launcher is a separate, small process.
DURATION_S > 0 stops the command after that time. COLUMNS > 0 attaches it to a pseudo-terminal.
"""

import fcntl
import json
import os
import signal
import struct
import subprocess
import sys
import termios
import time
from contextlib import suppress

_OUTPUT_TAIL_BYTES = 200


def main(duration_s: float, columns: int, rows: int, command: list[str]) -> None:
    parent_fd, child_fd = os.openpty() if columns else os.pipe()
    if columns:
        fcntl.ioctl(child_fd, termios.TIOCSWINSZ, struct.pack("4H", rows, columns, 0, 0))
    terminal_fd = child_fd if columns else None
    # A shell starts background jobs with SIGINT ignored, and the command would inherit that.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    start_time_s = time.perf_counter()
    child = subprocess.Popen(command, stdin=terminal_fd, stdout=child_fd, stderr=terminal_fd)
    os.close(child_fd)

    def stop_child(*_: object) -> None:
        if columns:
            os.write(parent_fd, b"q")
        else:
            os.kill(child.pid, signal.SIGINT)

    signal.signal(signal.SIGALRM, stop_child)
    signal.setitimer(signal.ITIMER_REAL, duration_s)  # 0 disables the timer.
    output_tail, first_output_s = b"", 0.0
    with suppress(OSError):  # A pseudo-terminal reports end of file as EIO.
        while chunk := os.read(parent_fd, 65536):
            first_output_s = first_output_s or time.perf_counter() - start_time_s
            output_tail = (output_tail + chunk)[-_OUTPUT_TAIL_BYTES:]
    _, wait_status, rusage = os.wait4(child.pid, 0)
    signal.setitimer(signal.ITIMER_REAL, 0)
    usage = {
        "wall_s": time.perf_counter() - start_time_s,
        "first_output_s": first_output_s,
        "cpu_s": rusage.ru_utime + rusage.ru_stime,
        "peak_mib": rusage.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10),
        "output_tail": output_tail.decode(errors="replace"),
    }
    print(json.dumps(usage))
    sys.exit(os.waitstatus_to_exitcode(wait_status))


if __name__ == "__main__":
    main(float(sys.argv[1]), int(sys.argv[2]), int(sys.argv[3]), sys.argv[4:])
