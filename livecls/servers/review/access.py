"""Access control: the Host and Origin headers, and the token."""

import hmac
import socket
from ipaddress import ip_address
from urllib.parse import urlsplit

from starlette.middleware.base import BaseHTTPMiddleware, RequestResponseEndpoint
from starlette.requests import Request
from starlette.responses import PlainTextResponse, RedirectResponse, Response
from starlette.types import ASGIApp

_MAX_BODY_BYTES = 4096
_RESPONSE_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src data:; frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",  # Other sites cannot embed a clip.
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}


class AccessMiddleware(BaseHTTPMiddleware):
    """Refuses requests from other sites and, if `token` is set, those that do not have it."""

    def __init__(self, app: ASGIApp, *, host: str, token: str | None) -> None:
        super().__init__(app)
        self._token, self._host_names = token, {"localhost", host.lower()}
        if token:
            machine_name = socket.gethostname().lower()
            self._host_names |= {machine_name, f"{machine_name.partition('.')[0]}.local"}

    async def dispatch(self, request: Request, call_next: RequestResponseEndpoint) -> Response:
        response = self._check_request(request) or await call_next(request)
        response.headers.update(_RESPONSE_HEADERS)
        return response

    def _check_request(self, request: Request) -> Response | None:
        """Return the response to `request`, or None if the application may handle it."""
        host, is_write = request.headers.get("host", ""), request.method not in ("GET", "HEAD")
        if not self._is_host_allowed(host):
            return PlainTextResponse("Unknown Host header. Use the address livecls printed.", 403)
        # A browser sends Origin with every write, and with every read by another site's script.
        origin = request.headers.get("origin")
        if (origin or is_write) and origin not in (f"http://{host}", f"https://{host}"):
            return PlainTextResponse("The Origin header must be this page's own origin.", 403)
        if self._token:
            cookie_name = f"livecls_token_{request.scope['server'][1]}"  # Cookies ignore ports.
            query_token = request.query_params.get("token")
            token = query_token or request.cookies.get(cookie_name, "")
            if not hmac.compare_digest(token.encode(), self._token.encode()):
                return PlainTextResponse("Wrong token. Use the address livecls printed.", 401)
            if query_token and request.url.path == "/":
                response = RedirectResponse("/", 303)
                response.set_cookie(cookie_name, token, httponly=True, samesite="lax")
                return response
        length = request.headers.get("content-length", "0")
        if "transfer-encoding" in request.headers or int(length) > _MAX_BODY_BYTES:
            return PlainTextResponse(f"Content-Length must be at most {_MAX_BODY_BYTES}.", 413)
        return None

    def _is_host_allowed(self, host: str) -> bool:
        """DNS rebinding needs a name, so with a token any IP address is allowed."""
        try:
            name = urlsplit(f"//{host}").hostname or ""
            return name in self._host_names or ip_address(name).is_loopback or bool(self._token)
        except ValueError:
            return False
