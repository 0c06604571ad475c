"""The quiet start, with a stand-in for TensorFlow that runs a test's code as it is imported."""

import os
import pty
import select
import signal
import subprocess
import sys
import textwrap
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest

from support import fakes

NOISE = "W0000 00:00:1714557600.123456    4242 py_utils.cc:38] TF-TRT Warning: Could not find TensorRT\n"  # noqa: E501
HELPERS = f"""
import ctypes, os, signal, subprocess, sys, threading, time
def say(text): os.write(2, text.encode())
def noise(): say({NOISE!r})
"""
DEVICE_CALLS = """
from helpers import *
def TF_ListPhysicalDevices(): noise(); say("listed\\n"); return ["GPU"]
def TF_GetDeviceDetails(index): noise(); say(f"details {index}\\n")
def TFE_NewContext(options): noise(); options()
"""


@pytest.fixture
def program(install):
    """The command of a program, whose TensorFlow runs `at_import` between two harmless lines."""

    def command(at_import="", after="", *, before="", flags=(), launcher=(), **settings):
        fakes.write(install.site / "helpers.py", HELPERS)
        fakes.write(install.site / "tensorflow/python/pywrap_tfe.py", DEVICE_CALLS)
        module = ["from helpers import *", "from .python import pywrap_tfe", "noise()"]
        module += [textwrap.dedent(at_import), "noise()"]
        fakes.write(install.site / "tensorflow/__init__.py", "\n".join(module))
        lines = ["from helpers import *", "import tfgpu_bootstrap", textwrap.dedent(before)]
        lines += ["import tensorflow", "calls = tensorflow.pywrap_tfe", textwrap.dedent(after)]
        settings = {"TFGPU_BOOTSTRAP_QUIET_START": 1, "PYTHONDONTWRITEBYTECODE": 1, **settings}
        python = [*launcher, sys.executable, *flags, "-c", "\n".join(lines)]
        return install.machine.command(*python, **settings)

    return command


def run(command, status=0, **options):
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, **options}
    done = subprocess.run(command, text=True, timeout=60, **options)
    assert done.returncode == status, done.stderr
    return done


@contextmanager
def started(command):
    pipe = subprocess.PIPE
    with subprocess.Popen(command, stderr=pipe, bufsize=0, start_new_session=True) as process:
        try:
            yield process
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


def read_until(stream, end):
    text = b""
    while not text.endswith(end) and select.select([stream], [], [], 30)[0]:
        if not (more := os.read(stream.fileno(), 1)):
            break
        text += more
    return text


def test_it_drops_the_noise_of_the_start_and_no_more(program):
    at_import = """
        say("one\\n"); noise()
        print("two", file=sys.stderr, flush=True); noise()
        say("three\\n")
    """
    after = """
        noise()
        assert calls.TF_ListPhysicalDevices() == ["GPU"]
        for index in (0, 1, 0): calls.TF_GetDeviceDetails(index)
        calls.TFE_NewContext(lambda: say("set up\\n"))
        calls.TF_ListPhysicalDevices()
    """
    assert run(program(at_import, after, flags=["-W", "error", "-X", "dev"])).stderr == (
        f"one\ntwo\nthree\n{NOISE}listed\ndetails 0\ndetails 1\n{NOISE}details 0\n"
        f"set up\n{NOISE}listed\n"
    )


@pytest.mark.parametrize(
    "settings",
    [
        {"TFGPU_BOOTSTRAP_QUIET_START": None},
        {"TFGPU_BOOTSTRAP_QUIET_START": "0"},
        {"TFGPU_BOOTSTRAP": "0"},
        {"before": "tfgpu_bootstrap.activate(quiet_start=False)"},
        {"before": "from tfgpu_bootstrap._core import activate; activate.ON_WINDOWS = True"},
    ],
)
def test_when_off_none_of_it_is_even_imported(program, settings):
    after = "assert not [name for name in sys.modules if name.endswith(('_quiet', '_stderr'))]"
    assert run(program(after=after, **settings)).stderr == NOISE * 2


@pytest.mark.parametrize(("at_first", "noises"), [(False, 2), (True, 1)])
def test_the_option_holds_for_what_is_still_to_come(program, at_first, noises):
    before = f"tfgpu_bootstrap.activate(quiet_start={at_first})"
    after = f"tfgpu_bootstrap.activate(quiet_start={not at_first}); calls.TF_ListPhysicalDevices()"
    command = program("", after, before=before, TFGPU_BOOTSTRAP_QUIET_START=None)
    assert run(command).stderr == NOISE * noises + "listed\n"


def test_a_machine_without_a_driver_and_a_build_without_cuda_are_quiet_too(program, install):
    assert run(program(driver=False)).stderr == ""
    (install.site / "tensorflow/python/platform/build_info.py").unlink()
    assert run(program(after="calls.TF_ListPhysicalDevices()")).stderr == "listed\n"


def test_it_works_with_the_hook_and_in_spawned_workers(program, install):
    program()
    own, machine = fakes.interpreter(install.machine.folder / "venv"), install.machine
    machine.cli("hook", "install", python=own.python)
    code = """
        import multiprocessing, tfgpu_bootstrap
        tfgpu_bootstrap.activate(quiet_start=True)
        work = "import tensorflow as tf; tf.pywrap_tfe.TF_ListPhysicalDevices()"
        worker = multiprocessing.get_context("spawn").Process(target=exec, args=[work])
        worker.start()
        worker.join()
    """
    assert machine.python(code, python=own.python).stderr == "listed\n"


@pytest.mark.parametrize(
    ("death", "status"),
    [
        ("os.abort()", -signal.SIGABRT),
        ("ctypes.string_at(0)", -signal.SIGSEGV),
        ("os._exit(3)", 3),
        ("sys.exit(4)", 4),
        ("os.killpg(0, signal.SIGKILL)", -signal.SIGKILL),
        ("os.execv('/bin/true', ['true'])", 0),
    ],
)
def test_a_sudden_end_loses_nothing(program, death, status):
    command = program(f"say('x' * 200_000 + '\\n'); noise(); say('E last words'); {death}")
    done = run(command, status, start_new_session=True)
    assert done.stderr == "x" * 200_000 + "\nE last words"


def test_an_error_arrives_after_what_led_to_it(program):
    done = run(program("say('Error ahead: '); raise ImportError('no libfoo')"), 1)
    assert done.stderr.startswith("Error ahead: Traceback")
    assert done.stderr.endswith("ImportError: no libfoo\n")


def test_a_hang_hides_nothing(program):
    with started(program("say('first\\nWaiting'); ctypes.PyDLL(None).sleep(600)")) as process:
        assert read_until(process.stderr, b"Waiting") == b"first\nWaiting"


def test_ctrl_c_loses_nothing(program):
    at_import = """
        try:
            say("ready\\n")
            while True:  # A signal that comes just before a sleep is handled after it.
                time.sleep(0.1)
        finally:
            time.sleep(0.2); noise(); say("cleaning up\\n")
    """
    with started(program(at_import)) as process:
        assert read_until(process.stderr, b"\n") == b"ready\n"
        os.killpg(process.pid, signal.SIGINT)
        rest = process.stderr.read().decode()
    assert rest.startswith("cleaning up\nTraceback")
    assert rest.endswith("KeyboardInterrupt\n")


FIND_FILTER = """
def is_filter(pid):
    try:
        return int(pid) != os.getpid() and os.path.samestat(os.stat(f"/proc/{pid}/fd/0"), os.fstat(2))
    except (OSError, ValueError):
        return False
(filter_pid,) = map(int, filter(is_filter, os.listdir("/proc")))
"""  # noqa: E501


@pytest.mark.parametrize(("name", "leaked"), [("SIGTERM", ""), ("SIGKILL", NOISE)])
def test_a_signal_to_the_filter_loses_nothing(program, name, leaked):
    at_import = f"{FIND_FILTER}os.kill(filter_pid, signal.{name}); time.sleep(0.3); say('kept\\n')"
    done = run(program("time.sleep(0.3)" + at_import, "say('after\\n')"))
    assert done.stderr == f"kept\n{leaked}after\n"


@pytest.mark.parametrize("before", ["", "ctypes.CDLL(None).prctl(36, 1, 0, 0, 0)"])
def test_no_child_and_no_descriptor_is_left(program, before):
    """With that `prctl`, a process inherits orphans as a container's first one does."""
    before += "\ndescriptors = os.listdir('/proc/self/fd')"
    after = """
        calls.TF_ListPhysicalDevices()
        assert os.listdir("/proc/self/fd") == descriptors
        try: print(os.wait())
        except ChildProcessError: print(tensorflow.filter_pid)
    """
    pid = int(run(program(FIND_FILTER, after, before=before)).stdout)
    with suppress(FileNotFoundError):
        assert not list(Path(f"/proc/{pid}/fd").iterdir())


def test_the_filter_is_no_child_even_while_it_runs(program):
    at_import = "try: os.waitpid(-1, os.WNOHANG)\nexcept ChildProcessError: say('none')\nsay('\\n')"
    assert run(program(at_import, driver=False)).stderr == "none\n"


def test_a_fork_gets_the_programs_stderr_and_goes_on(program):
    at_import = """
        say("Early ")
        if child := os.fork():
            os.waitpid(child, 0); say("parent\\n")
        else:
            say(f"{os.path.samestat(os.fstat(2), sys.own)}\\n")
    """
    after = "calls.TF_ListPhysicalDevices()"
    done = run(program(at_import, after, before="sys.own = os.fstat(2)", driver=False))
    assert done.stderr == f"Early True\n{NOISE}listed\nparent\nlisted\n"


def test_a_process_that_keeps_the_descriptor_delays_nothing_and_is_heard(program):
    at_import = f"""
        script = 'read line; sleep 0.3; printf "$0"late >&2'
        child = subprocess.Popen(["sh", "-c", script, {NOISE!r}], stdin=subprocess.PIPE)
    """
    assert run(program(at_import, "say('after\\n')")).stderr == f"after\n{NOISE}late"


def test_a_threads_lines_stay_in_order(program):
    before = """
        def count():
            for number in range(10**9):
                say(f"{number}\\n")
                if done: return
        done, thread = False, threading.Thread(target=count)
        thread.start()
    """
    after = "time.sleep(0.05); done = True; thread.join()"
    lines = run(program("time.sleep(0.05)", after, before=before)).stderr.splitlines()
    assert lines == list(map(str, range(len(lines))))
    assert len(lines) > 100


def test_two_threads_may_start_devices_at_once(program):
    after = """
        own, inside, leave = os.fstat(2), threading.Event(), threading.Event()
        def set_up(): inside.set(); leave.wait(); noise(); say("set up\\n")
        thread = threading.Thread(target=calls.TFE_NewContext, args=[set_up])
        thread.start(); inside.wait(); calls.TF_ListPhysicalDevices(); leave.set(); thread.join()
        assert os.path.samestat(os.fstat(2), own)
    """
    assert run(program(after=after)).stderr == "listed\nset up\n"


def test_stdout_keeps_its_place_where_both_go_to_one_file(program, tmp_path):
    at_import = "for n in range(0, 2000, 2): say(f'{n}\\n'); os.write(1, b'%d\\n' % (n + 1))"
    with open(tmp_path / "log", "w") as log:
        run(program(at_import, "print(2000)"), stdout=log, stderr=subprocess.STDOUT)
    assert (tmp_path / "log").read_text().split() == list(map(str, range(2001)))


def test_a_terminal_is_one_again_and_stdout_stays_one(program):
    at_import = "assert os.isatty(1); say('kept\\n')"
    after = "assert os.isatty(2); calls.TF_ListPhysicalDevices(); assert sys.stderr.isatty()"
    screen, terminal = pty.openpty()
    with open(screen, "rb", buffering=0) as shown, open(terminal, "wb") as device:
        run(program(at_import, after), stdout=device, stderr=device)
        assert read_until(shown, b"listed\r\n") == b"kept\r\nlisted\r\n"


def test_a_redirection_by_the_program_is_followed(program, tmp_path):
    redirect = "os.dup2(os.open({!r}, os.O_WRONLY | os.O_CREAT), 2)".format
    at_import = f"say('first\\n'); {redirect(str(tmp_path / 'log'))}"
    assert run(program(at_import, "calls.TF_ListPhysicalDevices()")).stderr == "first\n"
    assert (tmp_path / "log").read_text() == f"{NOISE}listed\n"


def test_pytest_captures_what_is_kept(program, install):
    program("say('kept\\n')")
    test = """
        import tfgpu_bootstrap
        def test(capfd):
            import tensorflow
            assert capfd.readouterr().err == "kept\\n"
            tensorflow.pywrap_tfe.TF_ListPhysicalDevices()
            assert capfd.readouterr().err == "listed\\n"
    """
    path = fakes.write(install.machine.folder / "test_it.py", textwrap.dedent(test))
    done = install.machine.run(sys.executable, "-m", "pytest", path, TFGPU_BOOTSTRAP_QUIET_START=1)
    assert "1 passed" in done.stdout


@pytest.mark.parametrize("redirection", ["2>&-", "2>/dev/full", "<&- >&- 2>&-", "<&- >&-"])
def test_a_closed_or_full_stream_stops_nothing(program, redirection):
    before = """
        import helpers
        helpers.say = lambda text: ctypes.CDLL(None).write(2, text.encode(), len(text))
    """
    launcher = ["sh", "-c", f'exec "$@" {redirection}', "sh"]
    command = program("say('x' * 200_000 + '\\n')", "os._exit(7)", before=before, launcher=launcher)
    assert NOISE not in run(command, 7).stderr


def test_a_file_that_took_stderrs_number_is_left_alone(program, tmp_path):
    before = f"os.close(2); data = open({str(tmp_path / 'data')!r}, 'wb'); sys.own = os.fstat(2)"
    run(program("assert os.path.samestat(os.fstat(2), sys.own)", before=before))


@pytest.mark.parametrize(
    "before",
    [
        "sys.frozen = True",
        "sys.executable = '/nowhere/python'",
        "os.symlink('/bin/false', sys.argv[0]); sys.executable = sys.argv[0]",
    ],
)
def test_where_no_filter_can_start_the_start_is_only_loud(program, before, tmp_path):
    before = f"sys.argv[0] = {str(tmp_path / 'python')!r}; {before}"
    after = "assert not tfgpu_bootstrap.status().problems"
    assert run(program("", after, before=before, driver=False)).stderr == NOISE * 2
