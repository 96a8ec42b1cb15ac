"""Running jobs in parallel, one at a time in each worker process.

Each worker has its own pipe. Unlike with `ProcessPoolExecutor`, a worker exits if its parent is
killed, and a worker's crash fails only its current job.
"""

import logging
import multiprocessing
import signal
from collections import deque
from collections.abc import Callable, Generator, Sequence
from contextlib import closing, suppress
from multiprocessing.connection import Connection, wait

from livecls.annotation.analysis import Analyzer
from livecls.annotation.jobs import Job
from livecls.annotation.messages import Failure, Message
from livecls.errors import LiveclsError

type AnalyzerFactory = Callable[[], Analyzer]  # Must be picklable.


def analyze_in_process(
    jobs: Sequence[Job], analyzer: Analyzer
) -> Generator[tuple[Job, Message], None, None]:
    """Yield each message with its job, running `jobs` in order in this process."""
    for job in jobs:
        with closing(analyzer.run_job(job)) as messages:
            yield from ((job, message) for message in messages)


def analyze_in_workers(
    jobs: Sequence[Job], create_analyzer: AnalyzerFactory, worker_count: int
) -> Generator[tuple[Job, Message], None, None]:
    """Yield each message with its job, starting `jobs` in order on `worker_count` processes."""
    pending_jobs, workers = deque(jobs), dict[object, _Worker]()
    try:
        while pending_jobs or workers:
            while pending_jobs and len(workers) < worker_count:
                worker = _Worker(create_analyzer, pending_jobs.popleft())
                workers[worker.connection] = worker
            for connection in wait([worker.connection for worker in workers.values()]):
                worker = workers[connection]
                job, message = worker.job, worker.receive_message()
                if worker.has_exited or (message is None and not pending_jobs):
                    workers.pop(connection).stop()
                elif message is None:
                    worker.start_job(pending_jobs.popleft())
                if message is not None:
                    yield job, message
    finally:
        for worker in workers.values():
            worker.stop()


class _Worker:
    """The parent's handle to a worker process and its current `job`."""

    def __init__(self, create_analyzer: AnalyzerFactory, job: Job) -> None:
        context = multiprocessing.get_context("spawn")  # ONNX Runtime is not fork-safe.
        self.connection, child_connection = context.Pipe()
        self._process = context.Process(
            target=_run_worker, args=(child_connection, create_analyzer), daemon=True
        )
        # The child inherits SIG_IGN, so that Ctrl+C during its imports prints no traceback.
        previous_handler = signal.signal(signal.SIGINT, signal.SIG_IGN)
        try:
            self._process.start()
        finally:
            signal.signal(signal.SIGINT, previous_handler)
        child_connection.close()
        self.has_exited = False
        self.start_job(job)

    def start_job(self, job: Job) -> None:
        self.job = job
        with suppress(OSError):  # `receive_message` reports a worker that has exited.
            self.connection.send(job)

    def receive_message(self) -> Message | None:
        """Return the next message, None at the end of the job, or a `Failure` after a crash."""
        try:
            message: Message | LiveclsError | None = self.connection.recv()
        except (EOFError, OSError):
            self._process.join()
            self.has_exited = True
            return Failure(
                f"The process that analyzed {self.job.path} exited with status "
                f"{self._process.exitcode}. Retry, with fewer --jobs if memory is short."
            )
        if isinstance(message, LiveclsError):
            raise message
        return message

    def stop(self) -> None:
        """Kill the process. It writes each clip and each checkpoint atomically."""
        self._process.kill()
        self._process.join()
        self.connection.close()


def _run_worker(connection: Connection, create_analyzer: AnalyzerFactory) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Windows does not inherit it.
    with suppress(EOFError, ConnectionError):  # The parent has exited.
        try:
            logging.disable()  # The parent has already logged the models' warnings.
            analyzer = create_analyzer()
            logging.disable(logging.NOTSET)
        except LiveclsError as error:
            connection.send(LiveclsError(str(error)))
            return
        while job := connection.recv():
            with closing(analyzer.run_job(job)) as messages:
                for message in messages:
                    connection.send(message)
            connection.send(None)
