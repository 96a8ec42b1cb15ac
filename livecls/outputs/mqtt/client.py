"""A connection to an MQTT broker that reconnects automatically.

Each connection has a new paho client. A reused one would resend its unacknowledged messages as
soon as it reconnected, whatever their age.
"""

import secrets
import ssl
import threading
import time
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

from paho.mqtt.client import Client, MQTTMessage
from paho.mqtt.enums import CallbackAPIVersion, MQTTErrorCode
from paho.mqtt.reasoncodes import ReasonCode

from livecls import clock
from livecls.errors import LiveclsError
from livecls.outputs.mqtt.address import BrokerAddress
from livecls.outputs.mqtt.outbox import Message, Outbox
from livecls.problem_reporting import FaultState, WarningHandler
from livecls.workers import WorkerGroup

# Home Assistant retries its connection every 10 s, with a clean session, and subscribes 0.5 s
# later. It never receives an event that is published before that.
RESUBSCRIBE_TIMEOUT_S = 12.0
_KEEP_ALIVE_S, _CLOSE_TIMEOUT_S = 15, 5.0
_POLL_INTERVAL_S, _CANCEL_TIMEOUT_S = 0.01, 0.05
_MIN_RETRY_DELAY_S, _MAX_RETRY_DELAY_S = 1.0, 8.0
_MAX_IN_FLIGHT = 20  # paho's own limit, so that no message waits in its queue.
_NAME_MISMATCH_CODES = (62, 64)  # X509_V_ERR_HOSTNAME_MISMATCH, X509_V_ERR_IP_ADDRESS_MISMATCH


class _SingleConnectionClient(Client):
    """Reports the end of its network loop, since paho skips on_disconnect on some errors."""

    def __init__(self, on_loop_exit: Callable[[], None]) -> None:
        client_id = f"livecls{secrets.token_hex(8)}"
        super().__init__(CallbackAPIVersion.VERSION2, client_id, reconnect_on_failure=False)
        self._on_loop_exit = on_loop_exit

    def loop_forever(self, *args: Any, **kwargs: Any) -> MQTTErrorCode:
        try:
            return super().loop_forever(*args, **kwargs)
        finally:
            self._on_loop_exit()


class BrokerClient:
    """Publishes retained states and queued QoS 1 events, reconnecting with exponential backoff."""

    def __init__(
        self,
        address: BrokerAddress,
        warn: WarningHandler,
        *,
        last_will: tuple[str, str],
        tls_context: ssl.SSLContext | None,
    ) -> None:
        """`last_will` is the (topic, retained payload) that is published on disconnection."""
        self._address, self._last_will, self._tls_context = address, last_will, tls_context
        self._warn, self.fault = warn, FaultState(warn)
        self._outbox, self._acknowledged_ids = Outbox(), deque[int]()
        self._connected_client: Client | None = None
        self._resubscribe_deadline_s, self._retry_delay_s = 0.0, _MIN_RETRY_DELAY_S
        self._is_initialized, self._disconnected = False, threading.Event()  # Per connection.
        self._is_refused = self._is_closing = False
        self.has_backpressure = False  # For a file or pipe, whose events must not be dropped.
        self._wakeup = threading.Event()
        self._workers = WorkerGroup("mqtt", on_cancel=self._wakeup.set)

    def start(
        self,
        on_connect: Callable[[], None],
        topics: Sequence[str],
        on_message: Callable[[str, bytes], None],
    ) -> None:
        """Start the connection thread.

        `on_connect` runs on each connection, and `on_message` on non-retained messages in `topics`.
        """
        self._on_connect, self._topics, self._on_message = on_connect, topics, on_message
        self._workers.start(self._run_connections)

    def publish_state(self, topic: str, payload: str) -> None:
        """Publish a retained message. While disconnected it is left for `on_connect` to publish."""
        if client := self._connected_client:
            client.publish(topic, payload, retain=True)

    def publish_event(self, message: Message, *, is_live: bool) -> None:
        """Enqueue `message`. Unless `is_live` or `fault` is set, apply `has_backpressure`."""
        while (
            not (is_live or self.fault)
            and self.has_backpressure
            and self._outbox.needs_backpressure
        ):
            time.sleep(_POLL_INTERVAL_S)
        had_dropped = self._outbox.dropped_count > 0
        self._outbox.put(message)
        if self._outbox.dropped_count and not had_dropped:
            self._warn(
                f"The queue for the broker at {self._address!r} is full, so its oldest events "
                "are being dropped. Check the broker."
            )
        self._wakeup.set()

    def release_events(self) -> None:
        """End the delay after a reconnection, because the subscribers are known to be ready."""
        self._resubscribe_deadline_s = 0.0
        self._wakeup.set()

    def close(self, get_deadline_s: Callable[[], float]) -> None:
        """Flush the queue. With `has_backpressure`, raise LiveclsError if a message is lost."""
        deadline_s, queued_count = time.monotonic() + _CLOSE_TIMEOUT_S, len(self._outbox)
        self._is_closing = True
        self._wakeup.set()
        while time.monotonic() < min(get_deadline_s(), deadline_s):
            if self._workers.join(_POLL_INTERVAL_S):
                break
            if self.fault and (self._is_refused or not self._outbox):
                break
            if len(self._outbox) < queued_count:  # The timeout restarts at each acknowledgement.
                deadline_s, queued_count = time.monotonic() + _CLOSE_TIMEOUT_S, len(self._outbox)
        self._workers.stop(_CANCEL_TIMEOUT_S)
        if lost_count := self._outbox.dropped_count + len(self._outbox):
            message = (
                f"{lost_count} messages were not delivered to the broker at {self._address!r}."
            )
            if self.has_backpressure:
                raise LiveclsError(f"{message} Check the broker, and rerun the command.")
            self._warn(message)

    def _run_connections(self) -> None:
        while not self._workers.is_cancelled:
            client = self._create_client()
            try:
                client.connect(self._address.host, self._address.port, _KEEP_ALIVE_S)
            except OSError as error:
                self._report_failure(error)
            else:
                client.loop_start()
                self._publish_events(client)
                self._outbox.requeue_in_flight()
            self._workers.wait_for_cancellation(self._retry_delay_s)
            self._retry_delay_s = min(2 * self._retry_delay_s, _MAX_RETRY_DELAY_S)

    def _create_client(self) -> Client:
        client = _SingleConnectionClient(self._handle_disconnect)
        if self._tls_context:
            client.tls_set_context(self._tls_context)
        client.username_pw_set(self._address.user, self._address.password)
        client.will_set(*self._last_will, qos=1, retain=True)
        client.on_connect = self._handle_connect
        client.on_message, client.on_publish = self._handle_message, self._handle_publish
        self._is_initialized = False
        self._disconnected.clear()
        self._acknowledged_ids.clear()
        return client

    def _publish_events(self, client: Client) -> None:
        """Publish queued events until `client` disconnects or the worker is cancelled."""
        while True:
            self._wakeup.clear()
            is_disconnected = self._disconnected.is_set()  # No acknowledgement follows this.
            while self._acknowledged_ids:
                self._outbox.acknowledge_message(self._acknowledged_ids.popleft())
            if is_disconnected or self._workers.is_cancelled:
                return
            is_connected = self._is_initialized
            delay_s = 0.0 if self._is_closing else self._resubscribe_deadline_s - clock.get_time_s()
            if is_connected and delay_s <= 0:
                for message in self._outbox.dequeue_messages(_MAX_IN_FLIGHT):
                    is_expired = clock.get_time_s() > message.expires_s
                    topic = message.expired_topic if is_expired else message.topic
                    message_id = client.publish(topic, message.payload, qos=1).mid
                    self._outbox.mark_in_flight(message_id, message)
            if is_connected and self._is_closing and not self._outbox:
                self._disconnect_client(client)
                return
            self._wakeup.wait(delay_s if delay_s > 0 else None)

    def _disconnect_client(self, client: Client) -> None:
        self._connected_client = None
        # The broker discards the last will on DISCONNECT, so it is published explicitly.
        with suppress(RuntimeError):  # Connection lost: the broker publishes the last will.
            client.publish(*self._last_will, qos=1, retain=True).wait_for_publish(_CLOSE_TIMEOUT_S)
        client.disconnect()
        self._disconnected.wait(_CLOSE_TIMEOUT_S)  # An earlier exit would trigger the last will.
        self._workers.cancel()

    def _handle_connect(
        self, client: Client, _userdata: Any, _flags: Any, reason: ReasonCode, _properties: Any
    ) -> None:
        self._is_refused = reason.is_failure
        if reason.is_failure:
            self.fault.report_failure(
                f"The broker at {self._address!r} refused the connection ({reason}). "
                "Check the user name in the MQTT URL, and the password."
            )
            return
        if self.fault:
            self._resubscribe_deadline_s = clock.get_time_s() + RESUBSCRIBE_TIMEOUT_S
        self.fault.report_recovery(f"Reconnected to the broker at {self._address!r}.")
        self._connected_client, self._retry_delay_s = client, _MIN_RETRY_DELAY_S
        client.subscribe([(topic, 0) for topic in self._topics])
        self._on_connect()
        self._is_initialized = True  # Events follow the discovery messages and states.
        self._wakeup.set()

    def _handle_disconnect(self) -> None:
        if not (self._is_closing or self._is_refused):
            self.fault.report_failure(
                f"Lost the connection to the broker at {self._address!r}. Retrying."
            )
        self._connected_client = None
        self._disconnected.set()
        self._wakeup.set()

    def _handle_message(self, _client: Client, _userdata: Any, message: MQTTMessage) -> None:
        if not message.retain:
            self._on_message(message.topic, bytes(message.payload))

    def _handle_publish(self, _client: Client, _userdata: Any, message_id: int, *_: Any) -> None:
        self._acknowledged_ids.append(message_id)
        self._wakeup.set()

    def _report_failure(self, error: OSError) -> None:
        reason = getattr(error, "verify_message", None) or error.strerror or error
        advice = "Retrying"
        if getattr(error, "verify_code", None) in _NAME_MISMATCH_CODES:
            advice = "Use the host name on its certificate in the MQTT URL"
        elif isinstance(error, ssl.SSLError):
            advice = "Check --mqtt-ca"
        self.fault.report_failure(
            f"Cannot connect to the broker at {self._address!r} ({reason}). {advice}."
        )
