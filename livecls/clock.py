"""A monotonic clock, in seconds, that includes time spent in system suspend."""

import sys
import time
from collections.abc import Callable
from functools import partial

get_time_s: Callable[[], float] = time.monotonic
if sys.platform == "linux":
    get_time_s = partial(time.clock_gettime, time.CLOCK_BOOTTIME)
elif sys.platform == "darwin":
    get_time_s = partial(time.clock_gettime, time.CLOCK_MONOTONIC)
