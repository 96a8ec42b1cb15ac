"""The address and TLS settings of an MQTT broker."""

import os
import ssl
from typing import NamedTuple
from urllib.parse import unquote, urlsplit

from livecls.errors import SettingsError
from livecls.settings import PASSWORD_VARIABLE
from livecls.url_arguments import encode_url_credentials

_DEFAULT_PORTS = {"mqtt": 1883, "mqtts": 8883}


class BrokerAddress(NamedTuple):
    """A parsed MQTT URL. `prefix` is the topic prefix. The repr omits the credentials."""

    use_tls: bool
    host: str
    port: int
    user: str | None
    password: str | None
    prefix: str

    @classmethod
    def parse_url(cls, url: str) -> "BrokerAddress":
        """Parse `url`. The scheme defaults to mqtt, and the password to `PASSWORD_VARIABLE`."""
        try:
            parts = urlsplit(
                encode_url_credentials(url.strip() if "://" in url else f"mqtt://{url.strip()}")
            )
            default_port = _DEFAULT_PORTS[parts.scheme]
            port, prefix = parts.port or default_port, unquote(parts.path).strip("/") or "livecls"
            prefix.encode()  # Raises UnicodeEncodeError, a ValueError, on lone surrogates.
            host = (parts.hostname or "").encode("idna").decode()
            if not host or parts.query or "#" in url.rpartition("@")[2] or {*"+#\0"} & {*prefix}:
                raise ValueError
        except (KeyError, ValueError):
            # The message omits `url`: the password of an unparsable URL cannot be redacted.
            raise SettingsError(
                "Cannot parse the MQTT URL. Expected mqtt://[USER:PASSWORD@]HOST[:PORT][/PREFIX], "
                "or mqtts:// for TLS."
            ) from None
        password = unquote(parts.password or "") or os.environ.get(PASSWORD_VARIABLE)
        user = unquote(parts.username or "") or None
        return cls(parts.scheme == "mqtts", host, port, user, password, prefix)

    def __repr__(self) -> str:
        return f"{self.host}:{self.port}"


def create_tls_context(address: BrokerAddress, ca_file: str) -> ssl.SSLContext | None:
    """Return None for a plain connection. An empty `ca_file` selects the system's trust store."""
    if not address.use_tls:
        if ca_file:
            raise SettingsError("--mqtt-ca requires TLS. Start the MQTT URL with mqtts://.")
        return None
    try:
        context = ssl.create_default_context(cafile=ca_file or None)
    except OSError as error:
        raise SettingsError(
            f"Cannot read a certificate from {ca_file}. --mqtt-ca must be a PEM file."
        ) from error
    # Python 3.13 and later require RFC 5280 extensions such as keyUsage, which certificates made
    # by the commands in mosquitto-tls(7) lack. Chain, expiry and host name are still verified.
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    return context
