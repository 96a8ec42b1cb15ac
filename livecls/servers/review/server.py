"""Binds the review page's socket, and runs its server."""

import os
import re
import secrets
import socket
from ipaddress import ip_address
from pathlib import Path

import uvicorn

from livecls.errors import SettingsError
from livecls.servers.review.app import create_app
from livecls.servers.review.log_view import LogView

TOKEN_VARIABLE = "LIVECLS_REVIEW_TOKEN"


class ReviewServer:
    """Serves the log at `log_path` on `host` and `port`, where 0 selects a free port."""

    def __init__(self, log_path: Path, host: str, port: int) -> None:
        view, token = LogView(log_path), _read_token()
        self._socket = _bind_socket(host, port)
        address, port = self._socket.getsockname()[:2]
        self.is_loopback = ip_address(address).is_loopback
        token = token or (None if self.is_loopback else secrets.token_urlsafe(16))
        url_host = socket.gethostname() if ip_address(address).is_unspecified else host
        url_host = f"[{url_host}]" if ":" in url_host else url_host
        self.url = f"http://{url_host}:{port}/" + (f"?token={token}" if token else "")
        config = uvicorn.Config(
            create_app(view, host=host, token=token),
            log_level="error",
            lifespan="off",
            ws="none",
            proxy_headers=False,
            timeout_graceful_shutdown=2,
        )
        self._server = uvicorn.Server(config)

    def run(self) -> None:
        """Serve until `stop` is called."""
        with self._socket:
            self._server.run([self._socket])

    def stop(self) -> None:
        """Make `run` return. This may be called from any thread."""
        self._server.should_exit = True


def _read_token() -> str | None:
    token = os.environ.get(TOKEN_VARIABLE)
    if token and not re.fullmatch(r"[\w-]{16,}", token, re.ASCII):
        raise SettingsError(
            f"{TOKEN_VARIABLE} must have at least 16 letters, digits, - or _. "
            "Unset it to get a random token."
        )
    return token


def _bind_socket(host: str, port: int) -> socket.socket:
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        listener = socket.create_server((host, port), family=family)
    except (OSError, OverflowError, TypeError) as error:
        cause = getattr(error, "strerror", None) or str(error)
        raise SettingsError(
            f"Cannot listen on {host} port {port} ({cause.partition(' (')[0]}). "
            "Pass another --host or --port."
        ) from error
    # Otherwise each response's body waits for the delayed acknowledgment of its headers.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener
