"""Event logs and a server for the tests of `livecls review`."""

import threading
from contextlib import closing, contextmanager
from datetime import datetime

from livecls.audio.samples import RATE_HZ, convert_to_pcm
from livecls.audio.wav import encode_pcm_wav
from livecls.event_store.corrections import EventKey
from livecls.event_store.schema import open_writable_log
from livecls.outputs.clips import ClipDirectory
from livecls.servers.review.server import ReviewServer

START_TIME = 1_790_000_000.125


def add_event(log_path, event_id, label, *, source="kitchen", samples=None, clip=None, at=None):
    """Log an event `event_id` minutes after `START_TIME`, with any clip, and return its key."""
    key = EventKey(at or START_TIME + 60 * event_id, -sum(source.encode()), event_id)
    if samples is not None:
        directory = ClipDirectory(log_path.parent / "clips", max_bytes=10**8)
        content = encode_pcm_wav(convert_to_pcm(samples), RATE_HZ)
        clip = directory.add_clip(label, datetime.fromtimestamp(key.at), event_id, content)
    with closing(open_writable_log(log_path)) as log, log:
        log.execute("PRAGMA synchronous = OFF")
        log.execute("REPLACE INTO runs VALUES (?, 0, 0, ?)", (key.run, source))
        log.execute("REPLACE INTO labels VALUES (?)", (label,))
        log.execute(
            "INSERT INTO events VALUES (?, '', ?, ?, 'vqccm-keywords', ?, 0.9, 1, 1.5, 0.5, ?)",
            (*key, label, clip and str(clip)),
        )
    return key


@contextmanager
def serve_log(log_path):
    """Yield the URL of a review server on a free loopback port."""
    server = ReviewServer(log_path, "127.0.0.1", 0)
    (thread := threading.Thread(target=server.run)).start()
    try:
        yield server.url
    finally:
        server.stop()
        thread.join()
