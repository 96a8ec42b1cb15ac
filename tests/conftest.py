import os
import shutil

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
# torch's threads contend under CPU load, and these networks are too small to benefit from them.
os.environ["OMP_NUM_THREADS"] = "1"

import hypothesis
import pytest
from helpers import compose_speech, write_audio_file

import livecls

pytest_plugins = ["skip_policy"]

hypothesis.settings.register_profile("quick", max_examples=30, deadline=None, derandomize=True)
hypothesis.settings.load_profile("quick")


def pytest_sessionstart():
    """Fail if `CI` is set and a required program is missing. Otherwise its tests are skipped."""
    search_path = os.pathsep.join([*os.get_exec_path(), "/usr/sbin"])
    programs = ("chromium", "espeak-ng", "mosquitto", "openssl", "pactl", "paplay", "pulseaudio")
    missing = [name for name in programs if not shutil.which(name, path=search_path)]
    if missing and os.environ.get("CI"):
        raise pytest.UsageError(f"CI is set, and the tests need {', '.join(missing)} on PATH.")


@pytest.fixture(autouse=True)
def _isolated_home_directory(tmp_path, monkeypatch):
    """Redirect user directories to `tmp_path`, isolating the developer's settings and models."""
    for name in ("HOME", "XDG_CONFIG_HOME", "XDG_DATA_HOME", "XDG_CACHE_HOME"):
        monkeypatch.setenv(name, str(tmp_path / "home" / name))
    for name in ("USERPROFILE", "WIN_PD_OVERRIDE_LOCAL_APPDATA"):
        monkeypatch.setenv(name, str(tmp_path / "home" / name))
    for name in ("NO_COLOR", "COLORFGBG"):
        monkeypatch.delenv(name, raising=False)


@pytest.fixture(scope="session")
def model():
    return livecls.load("vqccm", compute="cpu")


@pytest.fixture(scope="session")
def yes_stop_path(tmp_path_factory):
    return write_audio_file(
        tmp_path_factory.mktemp("audio") / "yes stop.wav", compose_speech("yes", "stop")
    )


if os.name == "nt":  # These modules require Unix signals, terminals, a shell or time zones.
    collect_ignore = [
        f"test_{name}.py" for name in ("history", "mqtt", "outputs", "real_device", "recovery")
    ]
