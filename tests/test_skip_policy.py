import os
import subprocess
import sys

import pytest
from helpers import REPOSITORY_ROOT


@pytest.mark.parametrize(
    ("ci_value", "expected_summary"),
    [("", "4 skipped"), ("true", "1 failed, 1 skipped, 2 errors")],
)
def test_ci_allows_a_skip_only_for_a_missing_gpu(tmp_path, ci_value, expected_summary):
    (tmp_path / "test_module.py").write_text("import pytest; pytest.importorskip('absent_module')")
    (tmp_path / "test_functions.py").write_text(
        "import pytest\n"
        "@pytest.mark.skipif(True, reason='no cuda')\ndef test_gpu(): ...\n"
        "@pytest.mark.skipif(True, reason='no mosquitto')\ndef test_marker(): ...\n"
        "def test_call(): pytest.skip('no file')"
    )
    variables = {
        "PYTHONPATH": str(REPOSITORY_ROOT / "tests"),
        "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
    }
    result = subprocess.run(
        [sys.executable, "-m", "pytest", "-p", "skip_policy", "--continue-on-collection-errors"],
        cwd=tmp_path,
        env=os.environ | variables | {"CI": ci_value},
        capture_output=True,
        text=True,
    )
    assert expected_summary in result.stdout and result.returncode == bool(ci_value)


def test_policy_applies_to_this_suite(pytestconfig):
    assert pytestconfig.pluginmanager.has_plugin("skip_policy")
