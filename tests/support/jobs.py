"""Running jobs for `monitor` to watch, and what to expect of it on a machine that is shared."""

import contextlib
import json
import subprocess
import time
import warnings

import psutil


@contextlib.contextmanager
def running(*command, **options):
    """The job is yielded once it has printed a line. It ends with its descendants."""
    with subprocess.Popen(list(map(str, command)), stdout=subprocess.PIPE, **options) as job:
        try:
            assert job.stdout.readline()
            yield job
        finally:
            if job.poll() is None:
                for child in psutil.Process(job.pid).children(recursive=True):
                    with contextlib.suppress(psutil.NoSuchProcess):
                        child.kill()
                job.kill()


def watch_running(machine, *arguments, seconds=2, **settings):
    """The JSON and the text, for a GPU with a low load."""
    done = machine.cli(
        *("monitor", "--seconds", seconds, "--output-dir", "out", *arguments),
        **{"GPUSIM_UTIL": 10, **settings},
    )
    assert done.returncode == 0, done.stderr
    (file,) = machine.folder.glob("out/*.json")
    return json.loads(file.read_text()), " ".join(done.stdout.split())


def assert_cause(watch, expected, tries=3):
    """`watch()` gives the JSON. Other tests can starve a job, and that is then the true cause.

    Such an answer passes only after several tries, and only if the whole machine was busy.
    """
    for _ in range(tries):
        idle, began = psutil.cpu_times().idle, time.monotonic()
        usage = watch()
        idle_cores = (psutil.cpu_times().idle - idle) / (time.monotonic() - began)
        if usage["cause"]["id"] != "cpu-contention":
            assert usage["cause"]["id"] == expected, usage["cause"]
            return usage
    busy_cores = psutil.cpu_count() - idle_cores
    assert busy_cores > 1.2 * usage["cause"]["figures"]["cpu_cores"], usage["cause"]
    warnings.warn(f"The machine was too busy to show {expected}.", stacklevel=2)
    return usage
