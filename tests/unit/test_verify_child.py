"""`verify`'s child process, with a stand-in for TensorFlow that misbehaves as it is imported."""

import json
import subprocess
import sys
import textwrap
import time
from pathlib import Path

import pytest

from support.cache import ROOT
from support.environments import new_environment
from support.machine import last_json
from tfgpu_bootstrap import verify

# It starts a process of its own, as TensorFlow starts ptxas.
WITH_HELPER = """
import os, subprocess, time
helper = subprocess.Popen(["sleep", "600"])
with open("pids.part", "w") as file:
    print(os.getpid(), helper.pid, file=file)
os.rename("pids.part", "pids")
"""
VERIFY = """
import json, sys, tfgpu_bootstrap
sys.path.insert(0, "fake")
{}
print(json.dumps(tfgpu_bootstrap.verify(quiet=True).to_dict()))
"""


def fake_tensorflow(machine, code):
    (machine.folder / "fake").mkdir()
    (machine.folder / "fake/tensorflow.py").write_text(textwrap.dedent(code))
    return {"PYTHONPATH": f"{machine.folder / 'fake'}:{ROOT / 'src'}"}


def still_running(machine):
    def running(pid):
        try:
            return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] != "Z"
        except OSError:
            return False

    return list(filter(running, (machine.folder / "pids").read_text().split()))


def eventually(condition):
    deadline = time.monotonic() + 30
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.05)
    return condition()


@pytest.mark.parametrize(
    ("death", "words"),
    [
        ("import ctypes; ctypes.string_at(0)", "Segmentation fault"),
        ("os.kill(os.getpid(), 9)", "Killed"),
        ("os._exit(0)", "exit status 0"),
        ("os.write(2, b'\\xff' * 5_000_000); os._exit(3)", "exit status 3"),
    ],
)
def test_a_crash_becomes_a_report(machine, death, words):
    done = machine.cli("verify", "--json", **fake_tensorflow(machine, WITH_HELPER + death))
    first, *rest = json.loads(done.stdout)["checks"]
    assert (done.returncode, first["id"], first["status"]) == (1, "tensorflow", "fail")
    assert words in first["summary"]
    assert first["fix"]
    assert {check["status"] for check in rest} == {"skip"}
    assert not still_running(machine)


def test_a_hang_becomes_a_report_even_if_signals_are_ignored(machine):
    hang = "import ctypes, signal; signal.signal(15, signal.SIG_IGN); ctypes.PyDLL(None).sleep(600)"
    settings = fake_tensorflow(machine, WITH_HELPER + hang)
    done = machine.cli("verify", "--json", "--timeout", "8", timeout=60, **settings)
    assert done.returncode == 1
    assert "no answer in 8 s" in json.loads(done.stdout)["checks"][0]["summary"]
    assert not still_running(machine)


def test_the_limit_is_on_time_without_progress(machine):
    work = """
        import contextlib, sys, time, types
        def chatter(device):
            while True:
                print("still here", flush=True)
                time.sleep(0.1)
        sys.modules["_tfgpu_trial._trial"].work = types.SimpleNamespace(
            version=str,
            strict_placement=contextlib.nullcontext,
            find_devices=lambda wanted: [f"GPU:{index}" for index in range(8)],
            ON_EACH_DEVICE={"sum": lambda device: lambda: time.sleep(0.7), "matmul": chatter},
        )
    """
    settings = fake_tensorflow(machine, work)
    done = machine.cli("verify", "--json", "--timeout", "4", timeout=60, **settings)
    checks = {check["id"]: check for check in json.loads(done.stdout)["checks"]}
    assert checks["sum"]["status"] == "pass"
    assert "on GPU:0: no answer in 4 s" in checks["matmul"]["summary"]


def test_the_child_compiles_anew_and_gives_its_whole_log(machine):
    names = ["TFGPU_BOOTSTRAP_QUIET_START", "TFGPU_BOOTSTRAP_COMPILE_CACHE", "NCCL_DEBUG"]
    settings = fake_tensorflow(machine, f"import os; raise OSError(list(map(os.getenv, {names})))")
    done = machine.cli("verify", "--json", **dict.fromkeys(names[:2], 1), **settings)
    assert "['0', '0', 'WARN']" in json.loads(done.stdout)["checks"][0]["summary"]


@pytest.mark.parametrize("signal", [2, 9], ids=["interrupted", "killed"])
def test_the_child_ends_with_its_caller(machine, signal):
    settings = fake_tensorflow(machine, WITH_HELPER + "time.sleep(600)")
    command = machine.command(sys.executable, "-c", VERIFY.format(""), **settings)
    with subprocess.Popen(command, cwd=machine.folder, stderr=subprocess.DEVNULL) as caller:
        started = eventually((machine.folder / "pids").exists)
        caller.send_signal(signal)
    assert started
    assert eventually(lambda: not still_running(machine))


def test_the_child_has_the_callers_path_and_ignores_the_working_folder(machine):
    fake_tensorflow(machine, "raise ImportError('the one on sys.path')")
    for name in ("json", "numpy", "tensorflow", "tfgpu_bootstrap"):
        (machine.folder / f"{name}.py").write_text("raise SystemExit('misled')")
    (machine.home / "script.py").write_text(VERIFY.format(""))
    report = last_json(machine.run(sys.executable, machine.home / "script.py"))
    assert "ImportError: the one on sys.path" in report["checks"][0]["summary"]
    assert report["facts"]["ran_in"] == "a child process"


def test_the_childs_loader_starts_as_the_callers_did(machine):
    fake_tensorflow(
        machine,
        """
        import os
        from tfgpu_bootstrap._core.process.loader import startup_library_path
        names = ["LD_LIBRARY_PATH", "TF_FORCE_GPU_ALLOW_GROWTH"]
        raise ImportError(" ".join([startup_library_path({}), *map(os.getenv, names)]))
        """,
    )
    code = VERIFY.format("import os; os.environ['LD_LIBRARY_PATH'] = '/later'")
    report = last_json(machine.python(code, driver=False, LD_LIBRARY_PATH="/at/start"))
    assert "ImportError: /at/start /later true" in report["checks"][0]["summary"]


def test_without_tensorflow_the_fix_installs_it(machine):
    empty = new_environment(machine.folder / "env")
    done = machine.cli("verify", "--json", "--python", empty.prefix)
    check = json.loads(done.stdout)["checks"][0]
    assert (done.returncode, check["id"], check["status"]) == (1, "tensorflow", "fail")
    assert check["command"][-2:] == ["fix", f"--python={empty.python}"]


@pytest.mark.parametrize("timeout", [0, -1, float("nan"), "300", None, True])
def test_a_bad_timeout_is_refused(timeout):
    with pytest.raises(ValueError, match="positive number of seconds"):
        verify(timeout=timeout)


def test_a_bad_device_is_a_wrong_call(machine):
    done = machine.cli("verify", "--device", "cuda:0")
    assert (done.returncode, done.stdout) == (2, "")
    assert done.stderr.startswith("tfgpu-bootstrap: error: 'cuda:0' is not a device name.")
