import shutil
import signal
import sys

import pytest

from support import cache, fakes
from support.environments import Environment
from support.machine import Machine


@pytest.fixture(scope="session", autouse=True)
def children_receive_signals():
    """`nohup` and a script's `&` ignore signals. Children inherit that, but not a handler."""
    for number in (signal.SIGHUP, signal.SIGINT, signal.SIGQUIT):
        if signal.getsignal(number) == signal.SIG_IGN:
            signal.signal(number, lambda *_: None)


@pytest.fixture
def machine(tmp_path):
    yield Machine(tmp_path / "machine")
    # Tests install whole environments here, which would fill the disk.
    shutil.rmtree(tmp_path, ignore_errors=True)


@pytest.fixture
def bare(machine):
    """A stand-in TensorFlow with no CUDA."""
    install = fakes.Install(machine)
    fakes.tensorflow(install.site)
    return install


@pytest.fixture
def install(bare):
    """A stand-in TensorFlow with all its wheels, which it does not find by itself."""
    fakes.wheels(bare.site)
    return bare


@pytest.fixture
def foreign(install):
    """A virtual environment with that TensorFlow, and without our package or its dependencies."""
    prefix = install.machine.folder / "foreign"
    cache.call(sys.executable, "-m", "venv", "--without-pip", prefix)
    fakes.write(Environment(prefix).site / "tensorflow.pth", f"{install.site}\n")
    del install.machine.variables["PYTHONPATH"]
    return Environment(prefix)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if "machine" in item.fixturenames or item.path.parent.name == "real":
            item.add_marker("simulated")
        if item.path.parent.name == "real" and not is_quick(item):
            item.add_marker("slow")


def is_quick(item):
    """A mark `quick` with arguments counts only for the cases whose id has one of them."""
    mark = item.get_closest_marker("quick")
    return bool(mark) and (not mark.args or any(case in item.name for case in mark.args))


def pytest_runtest_setup(item):
    cache.may_build = any(map(item.get_closest_marker, ("simulated", "slow")))
    cache.may_be_large = bool(item.get_closest_marker("slow"))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    """A skipped test proves nothing, so it fails. Leave tests out with `-m` or `-k` instead."""
    report = yield
    if report.skipped:
        report.outcome = "failed"
        report.longrepr = f"Tests may not be skipped: {report.longrepr}"
    return report
