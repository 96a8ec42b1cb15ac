"""WorkerGroup, BoundedQueue, and process exit with a blocked worker."""

import subprocess
import sys
import threading

import pytest
from fakes import wait_until

from livecls.bounded_queue import BoundedQueue, QueueWorker
from livecls.workers import WorkerGroup


def run_python(program):
    return subprocess.run([sys.executable, "-c", program], capture_output=True, timeout=60)


def test_stop_cancels_and_joins_only_its_own_group():
    group, other_group, results = WorkerGroup("test"), WorkerGroup("test"), []
    for workers in group, group, other_group:
        workers.start(lambda owner: results.append(owner.wait_for_cancellation(60)), workers)
    assert not group.join(0.01)
    assert group.stop(30) and results == [True, True] and other_group.is_running
    assert other_group.stop(30)


def test_worker_may_stop_its_own_group():
    group, results = WorkerGroup("test"), []
    group.start(lambda: results.append(group.stop(60)))
    assert group.join(30) and results == [True]


def test_nonblocking_queue_drops_its_oldest_items():
    queue = BoundedQueue(3)
    for item in range(5):
        queue.put(item)
    assert [queue.pop_dropped_count(), queue.pop_dropped_count()] == [2, 0]
    assert [queue.pop_items(2), queue.pop_items(), queue.pop_items()] == [[2, 3], [4], []]
    assert queue.wait_for_item(0)


@pytest.mark.parametrize(
    ("release_producer", "expected_items", "expected_dropped_count"),
    [
        (lambda queue: queue.pop_items(1), [1, 2], 0),
        (lambda queue: queue.set_blocking(False), [1, 2], 1),
        (lambda queue: queue.close(), [0, 1], 0),
    ],
    ids=["pop_items", "set_blocking", "close"],
)
def test_blocked_producer_is_released(release_producer, expected_items, expected_dropped_count):
    queue, producers = BoundedQueue(2, is_blocking=True), WorkerGroup("test")
    producers.start(lambda: [queue.put(item) for item in range(3)])
    wait_until(lambda: len(queue) == 2)
    assert not producers.join(0.05)
    release_producer(queue)
    assert producers.join(30)
    assert queue.pop_items() == expected_items
    assert queue.pop_dropped_count() == expected_dropped_count
    assert queue.wait_for_item(0) != queue.is_closed


def test_queue_worker_counts_the_items_that_miss_its_deadline():
    batches, can_return = [], threading.Event()

    def process_batch(batch):
        batches.append(batch)
        can_return.wait(60)

    worker = QueueWorker(process_batch, max_size=4, batch_size=1)
    for item in range(3):
        worker.put(item)
    wait_until(lambda: batches)
    assert worker.stop(lambda: 0) == 3
    can_return.set()
    worker.flush()
    assert batches == [[0]]


@pytest.mark.parametrize(
    ("statement", "expected_status", "expected_stderr"),
    [
        ("return 3", 3, b""),
        ("raise SystemExit(2)", 2, b""),
        ("raise KeyboardInterrupt", 130, b""),
        ("raise ValueError('bug')", 1, b"ValueError: bug"),
    ],
)
@pytest.mark.parametrize("is_blocked", [False, True])
def test_main_skips_interpreter_shutdown_only_if_a_worker_is_blocked(
    is_blocked, statement, expected_status, expected_stderr
):
    result = run_python(f"""
import atexit, sys, time
from livecls import __main__, workers
from livecls.cli import main
def dispatch_command(_):
    group = workers.WorkerGroup("test")
    group.start(time.sleep if {is_blocked} else group.wait_for_cancellation, 600)
    atexit.register(print, "atexit")
    print("output")
    {statement}
main.dispatch_command = dispatch_command
__main__._WORKER_JOIN_TIMEOUT_S = 0.01 if {is_blocked} else 30
sys.exit(__main__.main())
""")
    assert result.stdout.split() == [b"output"] + [b"atexit"] * (not is_blocked)
    assert result.returncode == expected_status
    assert b"".join(result.stderr.splitlines()[-1:]) == expected_stderr


def test_interpreter_exit_joins_only_groups_with_an_exit_timeout():
    result = run_python("""
import time
from livecls.workers import WorkerGroup
def finish_after_cancellation():
    group.wait_for_cancellation(600)
    time.sleep(0.1)
    print("joined")
group = WorkerGroup("test", exit_timeout_s=30)
group.start(finish_after_cancellation)
WorkerGroup("test").start(time.sleep, 600)
""")
    assert (result.returncode, result.stdout.strip(), result.stderr) == (0, b"joined", b"")
