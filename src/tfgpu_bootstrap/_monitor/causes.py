"""Decides why a GPU waits, from its samples and its job's. docs/speed.md lists the ids."""

from __future__ import annotations

from typing import NamedTuple

from .history import CpuLoad, GpuHistory

_ALL_CORES = 0.85  # As a share of the allowed cores.
_FULL_THREAD = 0.8
_ONE_CORE = 1.4  # Up to this many cores is one thread at a time, plus TensorFlow's pools.
_MOSTLY_WAITING = 0.5  # In cores.
_STARVED, _BADLY_STARVED = 0.25, 0.4  # As a share of the CPU time that the job asked for.
_READING_MIB_PER_SECOND = 1

_PROFILE = (
    "Record a few steps with TensorFlow's profiler: pass "
    "keras.callbacks.TensorBoard(profile_batch=(10, 20)) to fit(), and open the Profile tab."
)


class Cause(NamedTuple):
    id: str
    summary: str
    fix: str
    figures: dict[str, float | None]


def shared_gpu(history: GpuHistory) -> Cause:
    mib = history.other_memory >> 20
    holds = f", and holds {mib:,} MiB" if mib else ""
    return Cause(
        "shared-gpu",
        f"Another process (PID {history.other_pid}) shares the GPU{holds}.",
        "Give the job a GPU of its own, with CUDA_VISIBLE_DEVICES or by ending that process.",
        {"other_pid": history.other_pid, "other_memory_mib": mib or None},
    )


def why_waiting(history: GpuHistory, load: CpuLoad | None) -> Cause:
    """A job that the CPU holds back gains nothing from a faster clock, so the CPU comes first."""
    cause = (load and _cpu_limit(load)) or _throttled(history) or (load and _blocked(load))
    if cause:
        return cause
    if not load:
        summary = "The samples do not settle why: the job's processes could not be sampled."
        fix = f"{_PROFILE} In a container, --pid lets the monitor sample the job."
        return Cause("unknown", summary, fix, {})
    summary = (
        f"The samples do not settle why: the job used {_share_of_cores(load)}, and its busiest "
        f"thread ran {load.busiest_thread:.0%} of the time."
    )
    return Cause("unknown", summary, _PROFILE, load.figures())


def _cpu_limit(load: CpuLoad) -> Cause | None:
    wanted, used = load.cpu_cores + load.starved_cores, _share_of_cores(load)
    if wanted < _MOSTLY_WAITING * min(load.allowed_cores, 1):
        return None
    # On a single core, one full thread leaves nothing for a second.
    full = _ALL_CORES if load.allowed_cores > 1 else _FULL_THREAD
    wants_all_cores = wanted >= full * load.allowed_cores
    if not wants_all_cores and (cause := _one_thread(load, wanted)):
        return cause
    if load.starved_cores >= _STARVED * wanted:
        summary = (
            f"Other programs take the job's cores: it got {used}, and queued for "
            f"{load.starved_cores:.2f} more."
        )
        fix = "Give the job cores of its own. `top` shows which programs use them."
        return Cause("cpu-contention", summary, fix, load.figures())
    if wants_all_cores:
        summary = f"The job uses all the cores that it may have: {used}."
        fix = (
            "Ask for more (Slurm's --cpus-per-task, Docker's --cpus), or do less for each "
            "example, such as by decoding and resizing once, ahead of training."
        )
        return Cause("all-cores", summary, fix, load.figures())
    return None


def _one_thread(load: CpuLoad, wanted: float) -> Cause | None:
    if load.starved_cores >= _BADLY_STARVED * wanted:
        return None
    used = _share_of_cores(load)
    # A thread that gets only part of the time that it asks for is the limit all the same.
    if load.busiest_thread >= _FULL_THREAD * load.cpu_cores / wanted:
        evidence = f"it ran {load.busiest_thread:.0%} of the time, and the job used {used}"
    elif wanted >= _FULL_THREAD and load.cpu_cores <= _ONE_CORE:
        # tf.data calls a Python generator from any thread of a pool, so no thread stands out.
        evidence = f"the job used {used}, as when its threads take turns under Python's GIL"
    else:
        return None
    fix = (
        "Take Python out of each step: replace a generator or py_function with tf.data's own "
        "operations and num_parallel_calls, or wrap an eager loop in tf.function."
    )
    return Cause("one-thread", f"One thread is the limit: {evidence}.", fix, load.figures())


def _throttled(history: GpuHistory) -> Cause | None:
    reading = history.last_throttled
    if not reading or 2 * history.throttled_samples < history.samples - history.start_up_samples:
        return None
    return Cause(
        "throttled",
        f"The GPU's clock is held at {reading.clock:,} of {reading.max_clock:,} MHz by "
        f"{reading.throttled_by}.",
        "`nvidia-smi -q -d PERFORMANCE,TEMPERATURE,POWER` shows the limit to lift.",
        {"clock_mhz": reading.clock, "max_clock_mhz": reading.max_clock},
    )


def _blocked(load: CpuLoad) -> Cause | None:
    if load.cpu_cores >= _MOSTLY_WAITING * min(load.allowed_cores, 1):
        return None
    used, disk = _share_of_cores(load), load.disk_mib_per_second
    if disk and disk >= _READING_MIB_PER_SECOND:
        summary = f"The job waits for storage: it read {disk:,.1f} MiB/s, and used only {used}."
        fix = "Copy the data to a local SSD, or .cache() it if it fits in memory."
        return Cause("storage", summary, fix, load.figures())
    reading = "" if disk is None else f", and read {disk:.1f} MiB/s from disk"
    summary = (
        "The job waits for something, such as the network, a lock or another program: "
        f"it used only {used}{reading}."
    )
    fix = "If its input is remote, read several files at once: .interleave(num_parallel_calls=16)."
    return Cause("blocked", summary, fix, load.figures())


def _share_of_cores(load: CpuLoad) -> str:
    allowed = round(load.allowed_cores, 2)
    return f"{load.cpu_cores:.2f} of {allowed:g} core{'' if allowed == 1 else 's'}"
