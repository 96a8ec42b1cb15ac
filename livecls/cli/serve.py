"""Detect keywords in audio that clients send: a wake word service for Home Assistant."""

import argparse
from typing import TYPE_CHECKING

from livecls.cli import options as flags

if TYPE_CHECKING:
    from livecls.servers.wyoming import WakeWordServer

EXAMPLES = """
  livecls serve --keyword "hey jarvis"
  livecls serve --wyoming tcp://0.0.0.0:10400 --keyword "hey jarvis"   for other machines too
  livecls serve --model robot --sensitivity 6
"""
_DEFAULT_URL = "tcp://127.0.0.1:10400"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--wyoming",
        nargs="?",
        const=_DEFAULT_URL,
        default=_DEFAULT_URL,
        metavar="URL",
        help=f"the address to listen on (default {_DEFAULT_URL})",
    )
    flags.add_model_flags(parser)
    flags.add_threshold_flags(parser.add_argument_group("detection"))


def run_command(options: argparse.Namespace) -> None:
    import asyncio

    from livecls.cli.context import explain_label_errors, load_configured_models, load_settings
    from livecls.detection.thresholds import Thresholds
    from livecls.servers.wyoming import WakeWordServer, parse_address
    from livecls.text import print_error

    host, port = parse_address(options.wyoming)
    settings, origins = load_settings(options)
    with explain_label_errors(settings, origins):
        models = load_configured_models(settings)
        thresholds = Thresholds.from_options(
            [model.card for model in models],
            settings.sensitivity,
            settings.parse_label_values("threshold"),
            settings.only,
            cooldown_s=settings.parse_label_values("cooldown"),
        )
    asyncio.run(_serve_until_signal(WakeWordServer(models, thresholds, print_error), host, port))


async def _serve_until_signal(service: "WakeWordServer", host: str, port: int) -> None:
    import asyncio
    from ipaddress import ip_address

    from livecls.cli.session_runner import install_signal_handlers
    from livecls.text import print_error

    loop, stop_event = asyncio.get_running_loop(), asyncio.Event()
    install_signal_handlers(lambda: loop.call_soon_threadsafe(stop_event.set))
    server = await service.start(host, port)
    addresses = [listener.getsockname() for listener in server.sockets]
    url_host = f"[{host}]" if ":" in host else host
    print(f"Serving on tcp://{url_host}:{addresses[0][1]}", flush=True)
    if not all(ip_address(address[0]).is_loopback for address in addresses):
        print_error(
            f"{host} is reachable from other machines, and Wyoming has no authentication or "
            "encryption. Use it only on a network that you trust."
        )
    await stop_event.wait()
    server.close()
