"""The monitor on the simulated NVML."""

import json
import os
import signal
import subprocess
import sys
import textwrap
import time

import pexpect
import pytest

from support.jobs import assert_cause
from support.machine import last_json
from tfgpu_bootstrap import monitor
from tfgpu_bootstrap._core.util.files import read_bytes

PRELUDE = """
import json, os, pathlib, sys, time, tfgpu_bootstrap

def simulate(seconds=0, **settings):
    with open("draft", "w") as file:
        file.writelines(f"GPUSIM_{name}={value}\\n" for name, value in settings.items())
    os.replace("draft", "live")
    time.sleep(seconds)
"""


def watch(machine, body="time.sleep(1.1)", **settings):
    code = (
        f"{PRELUDE}\nwith tfgpu_bootstrap.monitor(interval=0.02, quiet=True) as usage:\n"
        f"{textwrap.indent(body, '    ')}\nprint(json.dumps(usage.to_dict()))"
    )
    done = machine.run(sys.executable, "-W", "error", "-c", code, GPUSIM_LIVE="live", **settings)
    assert (done.stderr, len(done.stdout.splitlines())) == ("", 1)
    return last_json(done)


def monitored(machine, code):
    command = [sys.executable, "-m", "tfgpu_bootstrap", "monitor", "--", sys.executable, "-uc"]
    return machine.command(*command, textwrap.dedent(code))


@pytest.mark.parametrize(
    ("load", "verdict"), [(0, "not used"), (4, "used, but often waiting"), (95, "busy")]
)
def test_a_steady_load(machine, load, verdict):
    usage = watch(machine, GPUSIM_UTIL=load)
    assert (usage["verdict"], usage["gpus"][0]["mean_utilization"]) == (verdict, load)


def test_a_job_that_is_busy_in_pure_python_is_not_told_to_prefetch(machine):
    body = "end = time.monotonic() + 2\nwhile time.monotonic() < end: pass"
    usage = assert_cause(lambda: watch(machine, body, GPUSIM_UTIL=10), "one-thread")
    assert "prefetch" not in usage["advice"]


def test_a_load_that_changes(machine):
    usage = watch(machine, "for load in [95, 0, 0] * 3: simulate(0.2, UTIL=load)")
    assert usage["verdict"] == "used, but often waiting"
    assert {sample["utilization"] for sample in usage["gpus"][0]["samples"]} == {0, 95}


@pytest.mark.parametrize(
    "body", ["simulate(1.1, USED_MIB=7000)", "simulate(1.1, PROCESSES=f'{os.getpid()}:300')"]
)
def test_memory_without_work(machine, body):
    assert watch(machine, body)["verdict"] == "memory reserved but idle"


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"GPUSIM_NVML_ERROR": 18}, "NVML failed"),
        ({"GPUSIM_DEVICE_ERROR": 15}, "GPU is lost"),
        ({"GPUSIM_MIG": 1, "CUDA_VISIBLE_DEVICES": "MIG-1234"}, "MIG"),
        ({"GPUSIM_UTIL": 95, "GPUSIM_PROCESSES": f"{os.getpid()}:900"}, f"PID {os.getpid()}"),
        ({"driver": False}, "NVML failed"),
    ],
    ids=["no NVML", "lost GPU", "MIG", "another process", "no driver"],
)
def test_where_it_cannot_tell_it_says_why(machine, settings, words):
    usage = watch(machine, TFGPU_BOOTSTRAP=0, **settings)
    assert usage["verdict"] == "cannot tell"
    assert words in usage["reason"]


def test_nvml_fails_in_mid_run(machine):
    usage = watch(machine, "time.sleep(0.6); simulate(0.6, DEVICE_ERROR=15)")
    assert usage["verdict"] == "cannot tell"
    assert "GPU is lost" in usage["reason"]
    assert usage["gpus"][0]["samples"]


@pytest.mark.parametrize(
    ("body", "verdict"),
    [
        ("simulate(1.1, UTIL=95)", "busy"),
        ("simulate(1.1, PROCESSES=f'{os.getpid()}:300')", "memory reserved but idle"),
        ("time.sleep(1.1)", "not used"),
    ],
)
def test_a_gpu_whose_memory_is_not_reported(machine, body, verdict):
    usage = watch(machine, body, GPUSIM_NO_MEMORY=1)
    (gpu,) = usage["gpus"]
    assert (usage["verdict"], gpu["peak_memory_mib"]) == (verdict, None)
    assert {sample["memory_mib"] for sample in gpu["samples"]} == {None}


@pytest.mark.parametrize(
    ("fault", "words"),
    [
        (f"NVML_SIGNAL={signal.SIGSEGV:d}", "it crashed"),
        (f"NVML_SIGNAL={signal.SIGABRT:d}", "it crashed"),
        ("NVML_HANG=1", "it stopped answering"),
    ],
)
def test_the_job_outlives_nvml_and_keeps_the_samples_so_far(machine, fault, words):
    # Command-line tools often take SIGPIPE's default, which ends the process.
    body = f"""import signal; signal.signal(signal.SIGPIPE, signal.SIG_DFL)
time.sleep(0.6); simulate(0.6, {fault})"""
    usage = watch(machine, body, GPUSIM_UTIL=95)
    assert (usage["verdict"], usage["gpus"][0]["mean_utilization"]) == ("cannot tell", 95)
    assert words in usage["reason"]


def test_a_crash_in_the_last_moment_leaves_the_verdict(machine):
    body = "time.sleep(3); simulate(NVML_SIGNAL=11)"
    assert watch(machine, body, GPUSIM_UTIL=95)["verdict"] == "busy"


@pytest.mark.parametrize(
    ("fault", "words"),
    [({"GPUSIM_NVML_SIGNAL": 11}, "it crashed"), ({"GPUSIM_NVML_HANG": 1}, "did not answer")],
)
def test_a_command_runs_though_nvml_fails_from_the_start(machine, fault, words):
    done = machine.cli("monitor", "--", "sh", "-c", "echo ran; exit 3", **fault)
    assert (done.returncode, done.stdout) == (3, "ran\n")
    assert words in done.stderr


def test_the_job_has_no_new_child_and_no_nvml(machine):
    body = """assert 'libnvidia-ml' not in pathlib.Path('/proc/self/maps').read_text()
assert 'psutil' not in sys.modules
try: sys.exit(f'a child: {os.waitpid(-1, os.WNOHANG)}')
except ChildProcessError: time.sleep(1.1)"""
    assert watch(machine, body)["verdict"] == "not used"


@pytest.mark.parametrize("ending", ["pass", "os.kill(os.getpid(), 9)"], ids=["ends", "is killed"])
def test_a_reader_that_hangs_is_not_left_behind(machine, ending):
    code = f"""{PRELUDE}
with tfgpu_bootstrap.monitor(interval=0.02):
    simulate(0.2, NVML_HANG=1)
    {ending}"""
    machine.python(code, check=False, GPUSIM_LIVE="live", GPUSIM_TRACE="trace")
    _, reader = (machine.folder / "trace").read_text().split()
    deadline = time.monotonic() + 30
    while read_bytes(f"/proc/{reader}/cmdline"):
        assert time.monotonic() < deadline
        time.sleep(0.1)


def test_a_signal_to_every_process_of_the_job_does_not_end_the_samples(machine):
    body = "os.kill(int(pathlib.Path('trace').read_text().split()[1]), 10); time.sleep(1.1)"
    assert watch(machine, body, GPUSIM_UTIL=95, GPUSIM_TRACE="trace")["verdict"] == "busy"


def test_the_job_runs_where_no_reader_can_start(machine):
    code = f"{PRELUDE}\nsys.frozen = True\nwith tfgpu_bootstrap.monitor(): print('ran')"
    output = machine.python(code).stdout
    assert output.startswith("ran")
    assert "cannot start a Python" in " ".join(output.split())


def test_the_monitored_code_chooses_its_gpu(machine):
    body = "os.environ['CUDA_VISIBLE_DEVICES'] = '1'; time.sleep(1.1)"
    usage = watch(machine, body, GPUSIM_CC="80,80", GPUSIM_UTIL_0=95)
    assert (usage["verdict"], [gpu["index"] for gpu in usage["gpus"]]) == ("not used", [1])


def test_the_codes_exception_passes_and_a_forked_child_shows_nothing(machine):
    done = machine.python(
        """
        import os, sys, tfgpu_bootstrap
        with tfgpu_bootstrap.monitor(interval=0.001):
            for _ in range(20):
                if not os.fork():
                    sys.exit(7)
                assert os.WEXITSTATUS(os.wait()[1]) == 7
            raise KeyError("mine")
        """,
        check=False,
    )
    assert done.stderr.splitlines()[-1] == "KeyError: 'mine'"
    assert done.stdout.count("Verdict:") == 1


@pytest.mark.parametrize("interval", [0, -1, float("nan"), float("inf"), "1", None])
def test_a_bad_interval_is_refused_at_once(interval):
    with pytest.raises(ValueError, match="interval must be"):
        monitor(interval=interval)


def test_a_command_keeps_its_streams_and_status(machine):
    code = f"""{PRELUDE}
print(input(), sys.argv[1:])
simulate(1.2, UTIL_1=95, PROCESSES_1=f"{{os.getpid()}}:900")
sys.exit(3)"""
    done = machine.cli(
        *("monitor", "--interval", "0.1", "--output-dir", "out", "--plot", "use.png"),
        *("--", sys.executable, "-c", code, "--plot", "--"),
        input="hello\n",
        GPUSIM_CC="80,80",
        GPUSIM_LIVE="live",
        CUDA_VISIBLE_DEVICES="0",
        SLURMD_NODENAME="gpu07",
    )
    assert (done.returncode, done.stdout) == (3, "hello ['--plot', '--']\n")
    assert "Verdict: busy. GPU 1" in done.stderr
    assert json.loads((machine.folder / "out/gpu07.monitor.json").read_text())["verdict"] == "busy"
    assert (machine.folder / "use.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize(
    ("arguments", "status", "words"),
    [
        (["--"], 2, "needs a command"),
        (["--pid", "1", "--", "true"], 2, "not for a command"),
        (["--seconds", "0"], 2, "must be above 0"),
        (["--interval", "0", "--", "true"], 2, "interval must be"),
        (["--", "no-such-program"], 127, "cannot run 'no-such-program'"),
        (["--", "/etc"], 126, "cannot run '/etc'"),
        (["--", "sh", "-c", "kill -KILL $$"], 137, "too short"),
        (["--", "sh", "-c", "kill -INT $$"], -signal.SIGINT, "too short"),
    ],
)
def test_exit_status(machine, arguments, status, words):
    done = machine.cli("monitor", *arguments)
    assert (done.returncode, done.stdout) == (status, "")
    assert words in done.stderr


def test_a_plot_without_matplotlib_is_refused_before_the_run(machine):
    code = """
        import sys
        sys.modules["matplotlib"] = None
        from tfgpu_bootstrap.__main__ import main
        main(["monitor", "--plot", "use.png", "--", "echo", "ran"])
    """
    done = machine.python(code, check=False)
    assert (done.returncode, done.stdout) == (2, "")
    assert "[plot] extra" in done.stderr


@pytest.mark.parametrize("name", ["SIGTERM", "SIGINT", "SIGHUP", "SIGUSR1"])
def test_a_signal_reaches_the_command(machine, name):
    code = f"""
        import signal, sys, time
        signal.signal(signal.{name}, lambda *_: sys.exit(42))
        print("ready")
        for _ in range(600):  # A signal that comes just before a sleep is handled after it.
            time.sleep(0.1)
    """
    command = monitored(machine, code)
    with subprocess.Popen(command, stdout=subprocess.PIPE, start_new_session=True) as process:
        process.stdout.readline()
        process.send_signal(getattr(signal, name))
        assert process.wait(30) == 42


def test_ctrl_c_reaches_the_command_once(machine):
    code = """
        import signal
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
        print("ready")
        signal.sigwait([signal.SIGINT])
        print("again" if signal.sigtimedwait([signal.SIGINT], 1) else "once")
    """
    program, *arguments = monitored(machine, code)
    with pexpect.spawn(program, arguments) as terminal:
        terminal.expect("ready")
        terminal.sendintr()
        assert terminal.expect(["once", "again"]) == 0
        terminal.expect("Verdict")


def test_nohup_still_protects_the_command(machine):
    code = "import signal; print(signal.getsignal(signal.SIGHUP) == signal.SIG_IGN)"
    done = subprocess.run(["nohup", *monitored(machine, code)], capture_output=True, text=True)
    assert done.stdout == "True\n"
