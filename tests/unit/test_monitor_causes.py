"""Why a GPU waits, on plain values."""

import json

import pytest

from tfgpu_bootstrap import Usage
from tfgpu_bootstrap._core.gpu.driver import Gpu
from tfgpu_bootstrap._monitor.recording import (
    MOST_POINTS,
    CpuLoad,
    GpuHistory,
    JobHistory,
    Recording,
)
from tfgpu_bootstrap._monitor.sampler import HEAT, POWER_CAP, Reading
from tfgpu_bootstrap._summarize import parse_report, summarize

GPU_IS_IDLE = 0x1


def cpu(used, allowed, busiest, starved=0, disk=0):
    return used, allowed, busiest, starved, disk


def usage(*steps, owners=None, **reading):
    """Each step is a second, with the GPU's utilisation and the job's `cpu`."""
    gpu = GpuHistory(Gpu(0, "GPU-0", "Card", 80, 8 << 30), job_pid=10)
    job = JobHistory(10, ["/usr/bin/python", "train.py"])
    for second, (percent, load) in enumerate(steps, 1):
        gpu.add(second, Reading(percent, 1 << 30, **reading), owners or {10: "job"})
        if load:
            job.loads.append(CpuLoad(second, 1, *load))
    return Usage(Recording([gpu], {10: job}, seconds=len(steps)))


def cause_of(load, percent=10, **more):
    return json.loads(json.dumps(usage(*[(percent, load)] * 9, **more).to_dict()))["cause"]


@pytest.mark.parametrize(
    ("load", "cause", "words"),
    [
        (cpu(1, 16, 0.99), "one-thread", "ran 99% of the time"),
        (cpu(3, 16, 0.95), "one-thread", "3.00 of 16 cores"),
        (cpu(1.1, 16, 0.3), "one-thread", "GIL"),
        (cpu(1, 2, 0.45, starved=0.5), "one-thread", "GIL"),
        (cpu(0.7, 16, 0.7, starved=0.3), "one-thread", "ran 70%"),
        (cpu(1, 1, 1), "all-cores", "1.00 of 1 core."),
        (cpu(0.8, 1, 0.8, starved=0.2), "all-cores", "0.80 of 1 core."),
        (cpu(0.82, 1, 0.82), "all-cores", "0.82 of 1 core."),
        (cpu(0.7, 1, 0.35, starved=0.12), "all-cores", "0.70 of 1 core."),
        (cpu(7.5, 8, 0.95), "all-cores", "7.50 of 8 cores"),
        (cpu(0.25, 0.25, 0.1), "all-cores", "0.25 of 0.25 cores"),
        (cpu(0.4, 16, 0.4, starved=0.6), "cpu-contention", "queued for 0.60 more"),
        (cpu(1.3, 2, 0.2, starved=0.7), "cpu-contention", "got 1.30 of 2 cores"),
        (cpu(0.2, 8, 0.1, disk=90), "storage", "read 90.0 MiB/s"),
        (cpu(0.05, 8, 0.03, starved=0.2), "blocked", "only 0.05 of 8 cores"),
        (cpu(0.1, 8, 0.1, disk=None), "blocked", "of 8 cores."),
        (cpu(4, 16, 0.4, disk=90), "unknown", "4.00 of 16 cores"),
        (cpu(0.6, 8, 0.6), "unknown", "ran 60%"),
        (None, "unknown", "could not be sampled"),
    ],
)
def test_the_cause_and_its_figure(load, cause, words):
    found = cause_of(load)
    assert found["id"] == cause
    assert words in found["summary"]
    assert ("profiler" in found["fix"]) == (cause == "unknown")
    assert found["figures"].get("cpu_cores") == (load and load[0])


def test_one_thread_is_first_told_what_helps_a_small_model():
    advice = usage(*[(10, cpu(1, 16, 0.99))] * 9).to_dict()["advice"]
    first_sentence = advice.partition(". ")[0]
    assert "larger batch" in first_sentence
    assert "steps_per_execution" in first_sentence


@pytest.mark.parametrize("percent", [0, 95])
def test_only_a_gpu_that_waits_gets_a_cause(percent):
    assert cause_of(cpu(1, 16, 1), percent) is None


def test_the_start_up_is_not_the_cause():
    importing, reading = (0, cpu(1, 8, 1)), (10, cpu(0.1, 8, 0.1, disk=50))
    assert usage(*[importing] * 40, *[reading] * 5).to_dict()["cause"]["id"] == "storage"


def test_a_gpu_is_shared_only_if_the_job_is_on_it_too():
    assert cause_of(cpu(1, 16, 1), owners={10: "job", 77: "other"})["figures"]["other_pid"] == 77
    assert cause_of(cpu(1, 16, 1), owners={77: "other"}) is None


@pytest.mark.parametrize(
    ("load", "clock", "reasons", "watts", "cause"),
    [
        (cpu(0.1, 8, 0.1), 300, HEAT, 400, "throttled"),
        (cpu(4, 16, 0.4), 300, POWER_CAP, 100, "throttled"),
        (cpu(0.1, 8, 0.1), 300, POWER_CAP, 400, "blocked"),
        (cpu(0.1, 8, 0.1), 300, GPU_IS_IDLE, 400, "blocked"),
        (cpu(0.1, 8, 0.1), 1380, HEAT, 400, "blocked"),
        (cpu(1, 8, 1), 300, HEAT, 400, "one-thread"),
    ],
)
def test_a_low_clock(load, clock, reasons, watts, cause):
    power = {"power_limit": watts, "default_power_limit": 400}
    found = cause_of(load, clock=clock, max_clock=1410, throttle_reasons=reasons, **power)
    assert found["id"] == cause


@pytest.mark.parametrize(
    ("command", "name"),
    [
        (["/env/bin/python", "-u", "src/train.py", "--token", "x"], "python train.py"),
        (["python3", "-m", "trainer", "--config=a.py"], "python3 trainer"),
        (["/env/bin/python", "/env/bin/spleeter", "separate"], "python spleeter"),
        (["python", "-c", "token = 'x'"], "python"),
        (["server", "secret"], "server"),
    ],
)
def test_a_jobs_name_has_no_arguments(command, name):
    assert JobHistory(10, command).name == name


def test_a_long_run_keeps_few_points_and_exact_means():
    steps = [(10, cpu(1, 8, 1))] * 3000 + [(10, cpu(3, 8, 1))] * 1000
    (job,) = usage(*steps).to_dict()["jobs"]
    assert len(job["samples"]) <= MOST_POINTS
    assert job["cpu_cores"] == 1.5


def test_the_plot_has_the_cpu_under_the_gpu(tmp_path):
    figure = usage((10, cpu(1, 4, 0.9)), (20, cpu(2, 4, 0.5))).plot(tmp_path / "use.png")
    gpu, job, _ = figure.axes
    assert list(gpu.lines[0].get_ydata()) == [10, 20]
    assert [list(line.get_ydata()[1:]) for line in job.lines] == [[1, 2], [0.9, 0.5], [4, 4]]


def test_summarize_groups_nodes_by_cause():
    loads = {"a": cpu(1, 16, 0.99), "b": cpu(1.1, 16, 0.95), "c": cpu(8, 8, 1)}
    reports = [{**usage(*[(10, load)] * 9).to_dict(), "host": host} for host, load in loads.items()]
    groups = summarize(list(map(parse_report, reports))).to_dict()["groups"]
    assert [group["hosts"] for group in groups] == [["a", "b"], ["c"]]
    assert "--cpus-per-task" in groups[1]["fix"]
