import os
from itertools import groupby

import pytest
from hypothesis import HealthCheck, settings

pytest.register_assert_rewrite("harness")

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=25,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    """Every test runs where there is no luigi.cfg, and leaves nothing in the checkout."""
    monkeypatch.chdir(tmp_path)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for _, same in groupby(items, key=lambda item: item.nodeid.partition("[")[0]):
        cases = list(same)
        if sampled := cases[0].get_closest_marker("sampled"):
            (count,) = sampled.args
            kept = {number * len(cases) // count for number in range(count)}
            for number in set(range(len(cases))) - kept:
                cases[number].add_marker(pytest.mark.thorough)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    report = yield
    if report.skipped and os.environ.get("CI"):
        report.outcome, report.longrepr = "failed", f"CI may skip nothing: {report.longrepr[2]}"
    return report
