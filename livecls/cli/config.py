"""Show the effective settings and the origin of each. It accepts the same flags as `livecls`."""

import argparse

from livecls.cli.listen import add_setting_flags

EXAMPLES = """
  livecls config
  livecls config --config kitchen.toml --only dog
"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_setting_flags(parser)


def run_command(options: argparse.Namespace) -> None:
    import json

    from msgspec.structs import replace

    from livecls import paths
    from livecls.cli.context import explain_label_errors, load_configured_models, load_settings
    from livecls.cli.rendering import print_table
    from livecls.cli.session_config import SessionConfig
    from livecls.outputs.json_lines import write_json_lines
    from livecls.text import escape_unprintable

    settings, origins = load_settings(options)
    with explain_label_errors(settings, origins):
        models = load_configured_models(replace(settings, compute="cpu"), is_session=True)
        SessionConfig(settings, models)  # The constructor validates the settings.
    rows = [
        (name, _redact_setting(name, getattr(settings, name)), origin)
        for name, origin in origins.items()
    ]
    if options.json:
        for name, value, origin in rows:
            write_json_lines({"type": "setting", "name": name, "value": value, "from": origin})
        return
    print_table(
        ("setting", "value", "from"),
        [(name, json.dumps(value, ensure_ascii=False), origin) for name, value, origin in rows],
    )
    if settings.mqtt:
        from livecls.outputs.mqtt.output import get_base_topic

        print(f"\nEvents are published to {escape_unprintable(get_base_topic(settings))}/event")
    print(f"\nYour settings go in {paths.get_user_settings_path()}")
    print(f"Each is explained in {paths.DEFAULT_SETTINGS_PATH}")


def _redact_setting(name: str, value: object) -> object:
    """Return the `value` of the setting `name` with URL credentials redacted."""
    from livecls.urls import get_redacted_url, is_url, redact_all_urls

    if isinstance(value, list):
        return [_redact_setting(name, item) for item in value]
    if not isinstance(value, str):
        return value
    return get_redacted_url(value) if name == "mqtt" or is_url(value) else redact_all_urls(value)
