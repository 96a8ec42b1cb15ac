"""Event sinks: JSON lines, the event log, clips, shell commands and MQTT."""
