"""List the microphones. Pass an index or a name to `livecls --input`."""

import argparse

from livecls.cli import options as flags

EXAMPLES = """
  livecls devices
  livecls --input usb     listen to the one whose name contains "usb"
"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    flags.add_json_flag(parser)


def run_command(options: argparse.Namespace) -> None:
    from dataclasses import asdict, astuple

    from livecls.audio.sources.devices import list_microphones
    from livecls.cli.rendering import print_table
    from livecls.outputs.json_lines import write_json_lines

    devices = list_microphones()
    if options.json:
        write_json_lines(*({"type": "device", **asdict(device)} for device in devices))
        return
    print_table(
        ("index", "name", "system", "channels", "rate (Hz)", ""),
        [(*astuple(device)[:-1], "default" if device.is_default else "") for device in devices],
    )
