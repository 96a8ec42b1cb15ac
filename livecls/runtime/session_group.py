"""Several sources in one process, each with its own session."""

import time
from collections.abc import Callable, Sequence
from itertools import count

from livecls.audio.sources.protocols import Source
from livecls.detection.events import DEFAULT_TOP_K
from livecls.detection.thresholds import Thresholds
from livecls.runtime.model import Model
from livecls.runtime.scheduler import Scheduler
from livecls.runtime.session import STOP_TIMEOUT_S, Observer, Session


class SessionGroup:
    """Runs `models` on each of `sources`. The end or failure of one session affects no other.

    `create_observer(source, source_id)` is called once per source. A single source has the id None,
    and steps its models directly. See `Session` for the other parameters.
    """

    def __init__(
        self,
        sources: Sequence[Source],
        models: Sequence[Model],
        create_observer: Callable[[Source, str | None], Observer],
        *,
        thresholds: Thresholds,
        top_k: int = DEFAULT_TOP_K,
        auxiliary_models: Sequence[Model] = (),
        step_every_hop: bool = False,
    ) -> None:
        scheduler = Scheduler() if len(sources) > 1 else None
        source_ids = _create_source_ids(sources) if scheduler else [None] * len(sources)
        self.sessions = [
            Session(
                source,
                models,
                create_observer(source, source_id),
                thresholds=thresholds,
                top_k=top_k,
                auxiliary_models=auxiliary_models,
                step_every_hop=step_every_hop,
                source_id=source_id,
                scheduler=scheduler,
            )
            for source, source_id in zip(sources, source_ids, strict=True)
        ]

    def start(self) -> None:
        """Start every session."""
        for session in self.sessions:
            session.start()

    def stop(self) -> None:
        """Stop every session, waiting at most `STOP_TIMEOUT_S` in total."""
        deadline_s = time.monotonic() + STOP_TIMEOUT_S
        for session in self.sessions:
            session.cancel()
        for session in self.sessions:
            session.stop(max(0.0, deadline_s - time.monotonic()))


def _create_source_ids(sources: Sequence[Source]) -> list[str]:
    """Return each source's name, with a suffix such as " #2" if an earlier id equals it."""
    source_ids: list[str] = []
    for source in sources:
        source_id, numbers = source.name, count(2)
        while source_id in source_ids:
            source_id = f"{source.name} #{next(numbers)}"
        source_ids.append(source_id)
    return source_ids
