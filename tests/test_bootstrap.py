"""Environment setup by scripts/run.py, in a temporary checkout with a fake uv and no network."""

import ast
import json
import os
import shutil
import subprocess
import sys
import tomllib

import pytest
from helpers import REPOSITORY_ROOT
from packaging.specifiers import SpecifierSet

pytestmark = pytest.mark.skipif(os.name == "nt", reason="the fakes are Unix scripts")

PYTHON_VERSION = (REPOSITORY_ROOT / ".python-version").read_text().strip()
# A fake uv that logs each call, finds interpreters by name on PATH, and fails downloads.
FAKE_UV = """
import json, os, pathlib, shutil, sys
arguments = sys.argv[1:]
if arguments == ["--version"]:
    print("uv 0.14.1")
    sys.exit()
with open("uv.jsonl", "a") as log:
    print(json.dumps({"arguments": arguments, "variables": dict(os.environ)}), file=log)
if arguments[:2] == ["python", "find"]:
    pyenv_root = os.environ["PYENV_ROOT"]
    path = os.pathsep.join(name for name in os.get_exec_path() if name.startswith(pyenv_root))
    print(shutil.which("python" + arguments[-1].removesuffix("+gil"), path=path) or sys.exit(2))
elif arguments[:2] == ["python", "install"]:
    sys.exit("error: Failed to download\\n  cause: no network")
elif arguments[0] == "venv":
    venv = pathlib.Path(arguments[-1])
    shutil.rmtree(venv, ignore_errors=True)
    (venv / "bin").mkdir(parents=True)
    shutil.copy(arguments[arguments.index("--python") + 1], venv / "bin" / "python")
elif "FAIL_INSTALL" in os.environ:
    sys.exit("error: No space left on device")
"""


def write_executable(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    path.chmod(0o755)


def write_fake_python(path, version):
    """Write a fake interpreter that reports `version`, has no pip, and echoes other arguments."""
    cases = f'--version) echo "Python {version}" ;; "-m pip"*) exit 1 ;; *) echo "$*" ;;'
    write_executable(path, f'#!/bin/sh\ncase "$*" in {cases} esac\n')


@pytest.fixture
def checkout(tmp_path):
    """A checkout whose pyenv has `PYTHON_VERSION` installed but unselected, so its shim fails."""
    root = tmp_path / "my checkout"
    shutil.copytree(REPOSITORY_ROOT / "scripts" / "bootstrap", root / "scripts" / "bootstrap")
    for name in ("scripts/run.py", "pyproject.toml", ".python-version"):
        shutil.copy(REPOSITORY_ROOT / name, root / name)
    write_executable(root / "bin" / "uv", f"#!{sys.executable}\n{FAKE_UV}")
    name, version = f"python{PYTHON_VERSION}", f"{PYTHON_VERSION}.1"
    write_executable(root / "pyenv" / "shims" / name, "#!/bin/sh\nexit 127\n")
    write_fake_python(root / "pyenv" / "versions" / version / "bin" / name, version)
    return root


def run_script(checkout, **variables):
    search_path = f"{checkout}/pyenv/shims:{checkout}/bin"
    variables |= {"PATH": search_path, "PYENV_ROOT": str(checkout / "pyenv")}
    command = [sys.executable, checkout / "scripts" / "run.py", "--demo"]
    return subprocess.run(command, env=variables, capture_output=True, text=True, timeout=120)


def read_uv_calls(checkout):
    return list(map(json.loads, (checkout / "uv.jsonl").read_text().splitlines()))


def count_installs(checkout):
    return sum(call["arguments"][:2] == ["pip", "install"] for call in read_uv_calls(checkout))


def test_livecls_is_installed_once_for_each_pyproject(checkout):
    assert run_script(checkout).stdout == "-m livecls --demo\n"
    result = run_script(checkout)
    assert (result.stdout, result.stderr) == ("-m livecls --demo\n", "")
    assert count_installs(checkout) == 1
    with (checkout / "pyproject.toml").open("a") as file:
        file.write("# Edited.\n")
    (checkout / ".venv" / "user_package").touch()
    assert run_script(checkout).returncode == 0
    assert count_installs(checkout) == 2 and (checkout / ".venv" / "user_package").exists()


def test_a_venv_of_another_python_version_is_replaced(checkout):
    assert run_script(checkout).returncode == 0
    write_fake_python(checkout / ".venv" / "bin" / "python", "3.11.2")
    assert "Replacing" in run_script(checkout).stderr
    version = subprocess.check_output([checkout / ".venv" / "bin" / "python", "--version"])
    assert version.decode() == f"Python {PYTHON_VERSION}.1\n"
    assert count_installs(checkout) == 2


def test_a_missing_interpreter_prints_one_error_line_and_preserves_the_venv(checkout):
    shutil.rmtree(checkout / "pyenv" / "versions")
    write_fake_python(checkout / ".venv" / "bin" / "python", "3.11.2")
    result = run_script(checkout)
    (line,) = result.stderr.splitlines()
    assert "(no network)" in line and f"pyenv install {PYTHON_VERSION}" in line
    assert result.returncode == 1 and (checkout / ".venv" / "bin" / "python").exists()


def test_a_failed_install_is_reported_and_retried(checkout):
    result = run_script(checkout, FAIL_INSTALL="1")
    assert (result.returncode, result.stdout) == (1, "") and "No space left" in result.stderr
    assert run_script(checkout).returncode == 0 and count_installs(checkout) == 2


def test_pip_options_are_passed_to_uv_unless_already_set(checkout):
    config_lines = [
        ":env:.index-url='file:///from-variable'",
        "global.index-url='file:///from-file'",
        "global.cert='/pip.pem'",
    ]
    script = "#!/bin/sh\n" + "".join(f'echo "{line}"\n' for line in config_lines)
    write_executable(checkout / "bin" / f"python{PYTHON_VERSION}", script)
    assert run_script(checkout, SSL_CERT_FILE="/uv.pem").returncode == 0
    variables = read_uv_calls(checkout)[-1]["variables"]
    assert variables["UV_DEFAULT_INDEX"] == "file:///from-variable"
    assert (variables["SSL_CERT_FILE"], variables["UV_SYSTEM_CERTS"]) == ("/uv.pem", "1")


def test_the_scripts_parse_as_python_3_6():
    scripts = REPOSITORY_ROOT / "scripts"
    for path in (scripts / "run.py", scripts / "test.py", *scripts.glob("bootstrap/*.py")):
        assert ast.parse(path.read_text(), feature_version=(3, 6)).body


def test_requires_python_matches_only_the_pinned_version():
    project = tomllib.loads((REPOSITORY_ROOT / "pyproject.toml").read_text())["project"]
    versions = [f"3.{minor}" for minor in range(6, 30)]
    assert list(SpecifierSet(project["requires-python"]).filter(versions)) == [PYTHON_VERSION]
