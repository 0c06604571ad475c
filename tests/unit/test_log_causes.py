"""A report shows one failure for one cause, with its figures, and blames memory only on a sign."""

from pathlib import Path

import pytest

from tfgpu_bootstrap import explain
from tfgpu_bootstrap._explain.text import CHUNK

LOGS = Path(__file__).parent / "logs"
STEP = "40/40 [====] - 1s 9ms/step - loss: 0.4100\n"
TRACEBACK = 'Traceback (most recent call last):\n  File "train.py", line 9, in main\n    step()\n'
NO_DEVICE = "failed call to cuInit: CUDA_ERROR_NO_DEVICE\n"
OLD_CUDNN = "Loaded runtime CuDNN library: 8.1.1 but source was compiled with: 8.6.0.\n"


def labels(report):
    return [line[:4] for line in str(report).splitlines() if line[:4] in ("FAIL", "WARN", "info")]


def words_of(report):
    return " ".join(str(report).split())


@pytest.mark.parametrize(
    ("name", "shown", "right", "wrong"),
    [
        (
            "h100_out_of_memory",
            ["FAIL", "info"],
            ["6.12 GiB", "conv2_block1_3_bn", "68.7 of 76.9 GiB", "this program", "smaller batch"],
            ["other process"],
        ),
        ("h100_healthy_2_19", ["WARN", "info"], ["wrong integers", "bootstrap fix"], ["Unknown"]),
        ("h100_healthy_2_22", ["info"], ["7 harmless"], ["oneDNN"]),
        ("executable_stack", ["FAIL"], ["glibc 2.41", "executable stack"], ["missing"]),
        ("add_on_symbol", ["FAIL"], ["tensorflow-text was built for another release"], []),
        ("rnn_old_cudnn", ["FAIL"], ["cuDNN could not start. Its version"], ["memory"]),
        ("pyarrow_abort", ["FAIL"], ["TensorFlow 2.20", "PyArrow", "macOS"], ["Unknown"]),
        ("cudnn_and_consequence", ["FAIL"], ["cuDNN 8.1.1", "8.6.0"], ["XLA"]),
        ("protobuf_notice", ["info"], ["1 harmless"], ["no known message"]),
    ],
)
def test_a_whole_log(name, shown, right, wrong):
    report = explain(LOGS / f"{name}.log")
    assert (labels(report), report.ok) == (shown, "FAIL" not in shown)
    assert [words for words in right if words not in words_of(report)] == []
    everything = f"{words_of(report)} {[check.fix for check in report.checks]}"
    assert [words for words in wrong if words in everything] == []


def test_the_json_keeps_what_the_text_and_the_html_leave_out():
    report = explain(LOGS / "h100_out_of_memory.log")
    ids = [check["id"] for check in report.to_dict()["checks"]]
    assert {"tensor-too-large", "out-of-memory", "exception", "onednn"} <= set(ids)
    assert report._repr_html_().count("FAIL") == 1
    assert str(report).endswith("1 fatal, 4 harmless.")


@pytest.mark.parametrize(
    ("log", "failures"),
    [
        (f"{OLD_CUDNN}No algorithm worked!\nGPU sync failed\nAborted (core dumped)", 1),
        (f"{OLD_CUDNN}{TRACEBACK}InternalError: Something new", 1),
        (f"{NO_DEVICE}kernel version 384.1 does not match DSO version 375.6", 1),
        ("CUDA_ERROR_ILLEGAL_ADDRESS\nCUDNN_STATUS_EXECUTION_FAILED\nCUDA_ERROR_NEW", 1),
        ("CUDA_ERROR_OUT_OF_MEMORY\nfailed to create cublas handle\nBlas GEMM launch failed", 1),
        ("could not allocate pinned host memory\nKilled", 1),
        (f"OP_REQUIRES failed at a.cc:1 : INTERNAL: It is new\n{TRACEBACK}KeyError: It is new", 1),
        (f"{NO_DEVICE}{TRACEBACK}ValueError: Cannot assign a device for operation", 1),
        ("CUDA_ERROR_OUT_OF_MEMORY\nUnknownError: Failed to get convolution algorithm", 1),
        ("Can't find libdevice directory\nInternalError: DNN library is not found", 2),
        (f"{OLD_CUDNN}libdevice not found at ./libdevice.10.bc", 2),
        (f"{OLD_CUDNN}{TRACEBACK}FileNotFoundError: a.csv", 2),
        (f"{OLD_CUDNN}Killed", 2),
        (f"{NO_DEVICE}{STEP}Segmentation fault", 2),
        (f"Can't find libdevice directory\n{TRACEBACK}RuntimeError: Something new", 2),
    ],
)
def test_each_cause_is_shown_once(log, failures):
    report = explain(log)
    assert labels(report).count("FAIL") == failures
    assert f"{failures} fatal" in str(report)


def shortage(request, in_use, limit):
    return (
        f"Allocator (GPU_0_bfc) ran out of memory trying to allocate {request} (rounded to 1)"
        f"requested by op dense/MatMul\nLimit:    {limit}\nInUse:    {in_use}\nMaxInUse: 1\n"
    )


@pytest.mark.parametrize(
    ("log", "figures"),
    [
        (
            shortage("2.00GiB", 7 * 2**30, 8 * 2**30),
            "2 GiB for `dense/MatMul`. 7 of 8 GiB were in use",
        ),
        (shortage("256B", "999.9MiB", "1.00GiB"), "256 bytes for `dense/MatMul`. 0.976 of 1 GiB"),
        ("Ran out of memory trying to allocate 39.81MiB.  See logs", "It needed 39.8 MiB."),
        ("Out of memory while trying to allocate 4294967296 bytes.", "It needed 4 GiB."),
        ("Failed to allocate request for 1.50GiB (1610612736B)", "It needed 1.5 GiB."),
        ("failed to allocate memory [Op:AddV2]", "The operation was `AddV2`."),
        (
            "OOM when allocating tensor with shape[8,64] and type float\n\t [[{{node a/Conv2D}}]]",
            "`a/Conv2D`. The tensor's shape is [8,64].",
        ),
        (
            "ran out of memory trying to allocate 2.25GiB with freed_by_count=0.\n"
            "Out of memory while trying to allocate 1024 bytes.",
            "It needed 1 KiB.",
        ),
    ],
)
def test_a_shortage_has_the_figures_of_its_log(log, figures):
    assert figures in explain(log).checks[0].summary


EARLIER = shortage("64.00MiB", "1.00GiB", "22.00GiB")
LATER = shortage("2.00GiB", "7.00GiB", "8.00GiB")


@pytest.mark.parametrize(
    "work", [STEP, STEP * CHUNK, STEP + "\n" * 2 * CHUNK], ids=["short", "long", "then silent"]
)
def test_the_figures_are_not_those_of_a_shortage_that_the_run_survived(work):
    (check,) = explain(EARLIER + work + LATER + EARLIER).checks
    assert "2 GiB for `dense/MatMul`. 7 of 8 GiB were in use" in check.summary
    assert "smaller batch" in check.fix


def test_a_later_shortage_shows_in_its_tensor_where_the_allocator_is_silenced():
    error = "OOM when allocating tensor with shape[{},64] and type float\n"
    assert "[8,64]" in explain(error.format(512) + STEP + error.format(8)).checks[0].summary


def test_output_that_is_flushed_before_the_traceback_does_not_split_a_shortage():
    log = f"{LATER}{STEP}{TRACEBACK}Out of memory while trying to allocate 2147483904 bytes."
    assert "7 of 8 GiB were in use" in explain(log).checks[0].summary


def test_a_figure_is_read_whole_wherever_the_reading_pauses():
    for shift in range(36, 52):
        log = "\n" * (CHUNK - shift) + "Out of memory while trying to allocate 4294967296 bytes."
        assert "4 GiB" in explain(log).checks[0].summary


@pytest.mark.parametrize(
    ("log", "is_elsewhere"),
    [
        (shortage("2.00GiB", "7.00GiB", "8.00GiB"), False),
        (shortage("20.00GiB", "1.00MiB", "8.00GiB"), False),
        (shortage("64.00MiB", "1.00GiB", "22.00GiB"), True),
        (shortage("64.00MiB", "171.00MiB", "192.00MiB"), True),
    ],
)
def test_other_processes_are_blamed_only_if_this_one_holds_little(log, is_elsewhere):
    fix = explain(log).checks[0].fix
    assert ("another process" in fix, "smaller batch" in fix) == (is_elsewhere, not is_elsewhere)


@pytest.mark.parametrize(
    "line",
    [
        "Could not create cudnn handle: CUDNN_STATUS_INTERNAL_ERROR",
        "Could not create cudnn handle: CUDNN_STATUS_NOT_INITIALIZED",
        "Failed to get convolution algorithm",
        "No algorithm worked!",
        "failed to create cublas handle: CUBLAS_STATUS_NOT_INITIALIZED",
        "Blas GEMM launch failed",
        "Failed to create cuSolverDN instance",
        "Failed to make cuFFT batched plan: 5",
        "fft failed : type=1",
    ],
)
def test_a_library_is_short_of_memory_only_if_the_log_shows_it(line):
    alone = explain(line).checks[0]
    assert ("Its version" in alone.summary, "memory" in alone.summary + alone.fix) == (True, False)
    with_sign = explain(f"Garbage collection: deallocate free memory regions\n{line}")
    (same,) = [check for check in with_sign.checks if check.id == alone.id]
    assert "memory is short" in same.summary


@pytest.mark.parametrize("ending", ["Terminated", "train-1 exited with code 137"])
def test_a_run_that_was_ended_from_outside_is_dead(ending):
    assert not explain(f"{STEP}{ending}\n").ok
    assert not explain(f"{STEP.strip()}{ending}").ok


@pytest.mark.parametrize(
    "log",
    [
        f"Terminated\n{STEP}",
        "State:    Terminated\n  Reason: Completed\n",
        "Instance Terminated\n",
        "train-1 exited with code 0\n",
        f"{TRACEBACK}CancelledError: Enqueue was cancelled\nThe network is now trained.\n",
    ],
)
def test_what_only_looks_like_such_an_end(log):
    assert explain(log).ok


@pytest.mark.parametrize(
    "log", ["UnknownError      Traceback (most recent call", "process.BrokenProcessPool: It ended"]
)
def test_the_least_trace_of_an_exception_is_a_failure(log):
    assert not explain(log).ok


def test_both_causes_of_cuinits_error_3_are_named():
    text = words_of(explain("failed call to cuInit: CUDA_ERROR_NOT_INITIALIZED"))
    assert [words for words in ("forked", "HMM", "uvm_disable_hmm=1") if words not in text] == []


@pytest.mark.parametrize(
    ("capability", "drivers"),
    [
        ("12.0", ["570"]),
        ("8.6", []),
        ("7.0", ["580"]),
        ("5.2", ["580"]),
        ("3.7", ["470"]),
        ("unknown", ["470", "570", "580"]),
    ],
)
def test_the_advised_driver_suits_the_gpu(capability, drivers):
    fix = explain(f"compute capability: {capability}\ncudaErrorInsufficientDriver").checks[0].fix
    assert [driver for driver in ("470", "570", "580") if driver in fix] == drivers
    assert ("open kernel module" in fix) == ("570" in drivers)
