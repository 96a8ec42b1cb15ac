"""Pytest hooks: if `CI` is set, a skip is a failure, unless its reason is a missing GPU."""

import os

import pytest

GPU_SKIP_REASONS = ("no cuda", "no mps")


def fail_if_skipped(report):
    if os.environ.get("CI") and report.skipped and not hasattr(report, "wasxfail"):
        reason = report.longrepr[-1].removeprefix("Skipped: ")
        if reason not in GPU_SKIP_REASONS:
            report.outcome, report.longrepr = "failed", f"CI is set, so this may not skip: {reason}"
    return report


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_makereport():
    return fail_if_skipped((yield))


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report():
    return fail_if_skipped((yield))
