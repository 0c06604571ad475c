"""`doctor`: each planted cause is its first failure or warning."""

import json
import os
import shutil
import sys

import pytest

from support import fakes
from support.environments import new_environment
from tfgpu_bootstrap import require_gpu
from tfgpu_bootstrap._core.gpu.driver import Hardware
from tfgpu_bootstrap._doctor.evidence import Evidence, Host, look_at_host
from tfgpu_bootstrap._doctor.examination import run_checks


def doctor(install, *arguments, **settings):
    done = install.machine.cli("doctor", "--json", *arguments, **settings)
    report = json.loads(done.stdout)
    assert (done.returncode, done.stderr) == (0 if report["ok"] else 1, "")
    return report


def assert_cause(checks, check_id, *phrases, status="fail", steps=()):
    """The first complaint is this one. The phrases are in it, or in the steps."""
    first = next(check for check in checks if check["status"] in ("fail", "warn"))
    text = " ".join([first["summary"], first["fix"], *(first["command"] or []), str(steps)])
    assert (first["id"], first["status"]) == (check_id, status), text
    assert not [phrase for phrase in phrases if phrase not in text], text


def diagnosed(install, check_id, *phrases, status="fail", **settings):
    report = doctor(install, **settings)
    steps = [step for step in report["steps"] if step["command"]]
    assert_cause(report["checks"], check_id, *phrases, status=status, steps=steps)


def release(install, version, **options):
    shutil.rmtree(next(install.site.glob("tensorflow-2*")))
    fakes.tensorflow(install.site, version, **options)


def replace_wheel(install, component, version):
    shutil.rmtree(next(install.site.glob(f"nvidia_{component}_cu12-*")))
    fakes.wheel(install.site, component, version)


def test_an_install_that_the_import_mends_gets_no_warning(install):
    report = doctor(install, XLA_FLAGS="--xla_gpu_cuda_data_dir=/gone", CUDA_HOME="/stale")
    assert {check["status"] for check in report["checks"]} <= {"pass", "info"}
    assert report["facts"]["gpus"] == ["Simulated GPU"]
    assert report["facts"]["libraries"]["libcudnn.so.9"] == "9.10.2.21"


def test_leaves_its_caller_without_tensorflow_cuda_or_output(install):
    trace = install.machine.folder / "trace"
    code = """
        import os, sys, tfgpu_bootstrap
        assert tfgpu_bootstrap.doctor(quiet=True)
        assert "tensorflow" not in sys.modules
        result = os.getpid()
    """
    ours = install.run(code, GPUSIM_TRACE=trace)
    assert (ours.loaded, ours.stderr) == ({}, "")
    assert set(trace.read_text().split()[::2]) == {"nvmlInit", "cuInit"}
    assert str(ours.result) not in trace.read_text().split()


def test_shows_the_users_own_variables_that_matter_and_no_others(install):
    settings = {"XLA_FLAGS": "--xla_a=1", "CUDA_SECRET": "hunter2", "TF_TOKEN": "hunter2"}
    assert doctor(install, driver=False, **settings)["facts"]["environment"] == {
        "XLA_FLAGS": "--xla_a=1"
    }
    shown = install.machine.cli(**settings).stdout  # With no command.
    assert "XLA_FLAGS=--xla_a=1" in shown
    assert "hunter2" not in shown


def test_what_cannot_run_is_skipped(install):
    statuses = {check["id"]: check["status"] for check in doctor(install, GPUSIM_CC="")["checks"]}
    assert [statuses[name] for name in ("gpu", "driver", "gpu-memory", "cudnn")] == [
        "fail", "skip", "skip", "pass",
    ]  # fmt: skip


def test_packages_only_needs_no_gpu_and_asks_no_driver(install):
    trace = install.machine.folder / "trace"
    assert doctor(install, "--packages-only", GPUSIM_CC="", GPUSIM_TRACE=trace)["ok"]
    assert not trace.exists()
    (install.site / "nvidia/cuda_nvcc/bin/ptxas").write_bytes(b"\x7fELF")
    checks = doctor(install, "--packages-only", driver=False)["checks"]
    assert_cause(checks, "ptxas", "does not run", "tfgpu_bootstrap fix")


@pytest.mark.parametrize(
    ("settings", "check_id", "phrases"),
    [
        ({"GPUSIM_CC": ""}, "gpu", ["No NVIDIA GPU"]),
        ({"GPUSIM_DRIVER": 11080}, "driver", ["520.61.05", "too old", "525 or later"]),
        ({"GPUSIM_INIT_ERROR": 802}, "cuda-init", ["802", "Fabric Manager"]),
        ({"GPUSIM_INIT_ERROR": 500}, "cuda-init", ["Docker Desktop before 4.31"]),
        ({"GPUSIM_INIT_ERROR": 803}, "cuda-init", ["Reboot", "compat"]),
        ({"GPUSIM_INIT_ERROR": 804}, "cuda-init", ["Reboot", "compat"]),
        ({"GPUSIM_INIT_ERROR": 999}, "cuda-init", ["nvidia_uvm"]),
        ({"GPUSIM_INIT_ERROR": 555}, "cuda-init", ["555"]),
        ({"GPUSIM_NVML_ERROR": 18}, "driver", ["mismatch", "in silence", "Reboot"]),
        ({"driver": False, "APPTAINER_CONTAINER": "x.sif"}, "gpu", ["--nv"]),
        ({"GPUSIM_CC": "", "SLURM_JOB_ID": 7, "SLURM_JOB_NODELIST": "g1"}, "gpu", ["`srun`"]),
        ({"driver": False, "KUBERNETES_SERVICE_HOST": "set"}, "gpu", ["nvidia.com/gpu: 1"]),
        ({"GPUSIM_CC": "", "SLURM_JOB_ID": 7}, "gpu", ["holds no GPU", "--gres=gpu:1"]),
        (
            {"CUDA_VISIBLE_DEVICES": "NoDevFiles", "SLURM_JOB_ID": 7},
            "visible-devices",
            ["--gpus=1"],
        ),
        ({"CUDA_VISIBLE_DEVICES": ""}, "visible-devices", ["=''", "0: Simulated GPU"]),
        ({"CUDA_VISIBLE_DEVICES": "-1"}, "visible-devices", ["='-1'", "0: Simulated GPU"]),
        ({"CUDA_VISIBLE_DEVICES": "1"}, "visible-devices", ["='1'", "0: Simulated GPU"]),
        ({"GPUSIM_CC": 52}, "gpu-support", ["5.2", "starts at 6.0"]),
        ({"TF_MIN_GPU_MULTIPROCESSOR_COUNT": 200}, "gpu-support", ["COUNT=108"]),
        ({"TF_USE_LEGACY_KERAS": 1}, "keras", ["TF_USE_LEGACY_KERAS", "tf-keras>=2.20,<2.22"]),
    ],
    ids=lambda value: str(value) if isinstance(value, dict) else "",
)
def test_failures_of_the_machine_and_the_shell(install, settings, check_id, phrases):
    release(install, "2.21.0")
    diagnosed(install, check_id, *phrases, **settings)


@pytest.mark.parametrize(
    ("settings", "check_id", "phrases"),
    [
        ({"GPUSIM_NVML_ERROR": 18}, "driver", ["Reboot"]),
        ({"CUDA_VISIBLE_DEVICES": "0,1"}, "visible-devices", ["fewer than it names"]),
        ({"GPUSIM_CC": "80,61", "GPUSIM_SMS": "108,5"}, "gpu-support", ["COUNT=5"]),
        ({"XLA_FLAGS": "--xla_a=x y --xla_b"}, "xla-flags", ["at 'y'"]),
        ({"TFGPU_BOOTSTRAP_SOURCE": "conda"}, "activation", ["'conda' cannot be used"]),
        (
            {"GPUSIM_USED_MIB": 7800, "GPUSIM_PROCESSES": f"{os.getpid()}:7700"},
            "gpu-memory",
            [f"process {os.getpid()} (", "7.5 GiB", "memory_growth"],
        ),
        (
            {"GPUSIM_USED_MIB": 5734, "GPUSIM_PROCESSES": f"{os.getpid()}:5734"},  # 70%.
            "gpu-memory",
            [f"process {os.getpid()} (", "5.6 GiB"],
        ),
    ],
    ids=lambda value: " ".join(value) if isinstance(value, dict) else "",
)
def test_warnings(install, settings, check_id, phrases):
    diagnosed(install, check_id, *phrases, status="warn", **settings)


def test_a_process_that_holds_little_memory_is_named_without_a_warning(install):
    report = doctor(install, GPUSIM_PROCESSES=f"{os.getpid()}:1024")
    (check,) = [check for check in report["checks"] if check["id"] == "gpu-memory"]
    assert check["status"] == "pass"
    assert f"process {os.getpid()} (" in check["summary"]


def test_one_small_gpu_is_used_as_it_is(install):
    assert "warn" not in [check["status"] for check in doctor(install, GPUSIM_SMS=5)["checks"]]


def test_a_login_node(install):
    sbatch = fakes.write(install.machine.folder / "bin/sbatch")
    sbatch.chmod(0o755)
    diagnosed(install, "gpu", "login node", "--gres=gpu:1", driver=False, PATH=sbatch.parent)


def test_a_compat_folder_is_named(install):
    compat = install.machine.folder / "cuda/compat"
    source = "int cuInit() { return 803; } int cuDriverGetVersion(int *v) { return *v = 12090, 0; }"
    fakes.library(compat, "libcuda.so.1", source=source)
    diagnosed(install, "cuda-init", f"{compat}/libcuda.so.1 is in use", LD_LIBRARY_PATH=compat)


@pytest.mark.parametrize(
    ("body", "phrase"), [("sleep(600);", "nvidia-smi -pm 1"), ("abort();", "crashes")]
)
def test_a_driver_that_hangs_or_crashes(install, body, phrase):
    folder = install.machine.folder / "driver"
    fakes.library(
        folder,
        "libcuda.so.1",
        source=f"#include <stdlib.h>\n#include <unistd.h>\nint cuInit() {{ {body} }}",
    )
    code = """
        from tfgpu_bootstrap._doctor import Target, examine
        result = examine(Target(time_limit=4)).to_dict()["checks"]
    """
    assert_cause(install.run(code, LD_LIBRARY_PATH=folder).result, "cuda-init", phrase)


@pytest.mark.parametrize("gpus", [100, 120])
def test_a_blackwell_gpu_needs_a_ptxas_that_knows_it(install, gpus):
    assert doctor(install, GPUSIM_CC=gpus)["ok"]
    replace_wheel(install, "cuda_nvcc", "12.5.82")
    diagnosed(install, "ptxas", "cannot compile for this GPU", GPUSIM_CC=gpus)
    commands = (step["command"] for step in doctor(install, GPUSIM_CC=gpus)["steps"])
    assert any("nvidia-cuda-nvcc-cu12>=12.9" in command for command in filter(None, commands))


def test_2_22_on_a_b200_needs_another_release(install):
    release(install, "2.22.0")
    fakes.distribution(install.site, "numpy", "2.3.0")  # Python 3.8's own is too old for it.
    advice = {8: "2.13.1", 9: "2.20.0"}.get(sys.version_info.minor, "2.21.0")
    diagnosed(install, "gpu-support", "XLA aborts", advice, GPUSIM_CC=100)


class TestPackages:
    def test_no_extra(self, bare):
        diagnosed(bare, "libraries", "nvidia-cublas-cu12>=12.5.3.2", "nvidia-cudnn-cu12")

    def test_one_wheel_missing(self, bare):
        fakes.wheels(bare.site, without=["cusolver"])
        (failure,) = [check for check in doctor(bare)["checks"] if check["status"] == "fail"]
        assert failure["command"] == [sys.executable, "-m", "tfgpu_bootstrap", "fix"]
        (step,) = doctor(bare)["steps"]
        assert step["summary"].startswith("Unpack nvidia-cusolver-cu12==11.6.3.83 into")

    @pytest.mark.parametrize(
        ("name", "check_id", "pin"),
        [
            ("libcufft.so.11", "libraries", "nvidia-cufft-cu12>=11.2.3.61"),
            ("libcudnn_ops.so.9", "cudnn", "cudnn"),
        ],
    )
    def test_files_cut_short_or_gone(self, install, name, check_id, pin):
        install.library_path(name).write_bytes(b"\x7fELF")
        diagnosed(install, check_id, f"{name} is cut short", pin)
        install.library_path(name).unlink()
        diagnosed(install, check_id, name, pin)

    def test_a_library_that_does_not_load(self, install):
        fakes.library(
            install.library_path("libcufft.so.11").parent, "libcufft.so.11", ["libz.so.0"]
        )
        diagnosed(install, "libraries", "libcufft.so.11 does not load: libz.so.0")

    def test_no_libdevice(self, install):
        shutil.rmtree(install.site / "nvidia/cuda_nvcc/nvvm")
        diagnosed(install, "libdevice", "nvidia-cuda-nvcc-cu12>=12.5.82")

    def test_a_refused_ptxas_is_not_installed_again(self, install):
        replace_wheel(install, "cuda_nvcc", "12.3.103")
        diagnosed(install, "ptxas", "XLA refuses", "nvidia-cuda-nvcc-cu12>=12.5.82")

    def test_no_tensorflow(self, machine):
        empty = new_environment(machine.folder / "env")
        checks = doctor(fakes.Install(machine), "--python", empty.prefix)["checks"]
        assert_cause(checks, "tensorflow", "not installed", "tfgpu_bootstrap fix")

    def test_tensorflow_cpu_over_tensorflow(self, install):
        fakes.tensorflow(install.site, cuda=False)
        fakes.distribution(install.site, "tensorflow-cpu", "2.18.1")
        diagnosed(install, "tensorflow", "has no CUDA", "tensorflow==2.19.1")

    def test_condas_cpu_build(self, bare):
        fakes.tensorflow(bare.site, cuda=False, installer="conda")
        diagnosed(bare, "tensorflow", "CONDA_OVERRIDE_CUDA", "tensorflow=2.19.1=cuda*")

    def test_cudnn_of_another_major(self, bare):
        fakes.wheels(bare.site, without=["cudnn"])
        image = fakes.library(bare.machine.folder / "image", "libcudnn.so.8.9.7")
        bare.machine.plant("/usr/lib/x86_64-linux-gnu/libcudnn.so.8", image)
        diagnosed(bare, "cudnn", "Found cuDNN 8.9.7", "needs cuDNN 9", "nvidia-cudnn-cu12>=9.10")

    def test_cudnn_older_than_the_builds_and_who_pinned_it(self, install):
        replace_wheel(install, "cudnn", "9.1.0.70")
        pins = ["nvidia-cudnn-cu12==9.1.0.70; platform_system == 'Linux'"]
        fakes.distribution(install.site, "torch", "2.5.1", requires=pins)
        diagnosed(install, "cudnn", "9.1.0", "9.3 or later", "pinned by torch 2.5.1 (nvidia-cudnn")

    @pytest.mark.parametrize("component", ["cudnn", "nccl"])
    def test_wheels_of_two_majors(self, install, component):
        next(install.site.glob("tensorflow-*")).rename(install.site / "tensorflow-2.20.0.dist-info")
        fakes.wheel(install.site, component, "9.13.0", major=13)
        winner = f"files are nvidia-{component}-cu%d's"
        diagnosed(install, "wheel-collisions", winner % 13, "two environments", status="warn")
        fakes.wheel(install.site, component)
        diagnosed(install, "wheel-collisions", winner % 12, status="warn")

    def test_a_new_cudnn_on_an_old_gpu(self, install):
        replace_wheel(install, "cudnn", "9.11.0.98")
        assert doctor(install, GPUSIM_CC=75)["ok"]
        assert doctor(install, GPUSIM_CC="80,70", CUDA_VISIBLE_DEVICES=0)["ok"]
        diagnosed(install, "cudnn", "7.0", "nvidia-cudnn-cu12==9.10.2.21", GPUSIM_CC=70)

    def test_2_21_with_an_old_cudnn(self, install):
        replace_wheel(install, "cudnn", "9.5.1.17")
        assert doctor(install)["ok"]
        release(install, "2.21.0")
        diagnosed(install, "cudnn", "fused convolutions", "nvidia-cudnn-cu12>=9.24")

    def test_triton(self, install):
        fakes.distribution(install.site, "triton", "3.5.0")
        assert "triton" not in [check["id"] for check in doctor(install)["checks"]]
        release(install, "2.20.0")
        diagnosed(install, "triton", "imported after TensorFlow", status="warn")

    def test_keras_on_another_backend(self, install):
        fakes.distribution(install.site, "keras", "3.11.0")
        file = fakes.write(install.machine.home / ".keras/keras.json", '{"backend": "torch"}')
        fakes.distribution(install.site, "torch", "2.9")
        diagnosed(install, "keras", f"{file} sets its backend to 'torch'", status="warn")
        diagnosed(install, "keras", "KERAS_BACKEND sets", "not installed", KERAS_BACKEND="jax")


@pytest.mark.parametrize(
    ("host", "driver", "check_id", "phrases"),
    [
        (Host(), None, "gpu", ["No NVIDIA GPU was found"]),
        (Host(), Hardware("", nvml_error=9, cuda_error=100), "gpu", ["No NVIDIA GPU"]),
        (Host(pci_gpus=[0]), None, "driver", ["a GPU, but no NVIDIA driver"]),
        (Host(pci_gpus=[0]), Hardware("", nvml_error=9, cuda_error=100), "driver", ["modprobe"]),
        (Host(), Hardware("", nvml_error=18, cuda_error=803), "driver", ["Reboot"]),
        (Host(pci_gpus=[0], container="docker"), None, "gpu", ["--gpus all"]),
        (Host(wsl=True), None, "gpu", ["in Windows and not inside WSL2"]),
    ],
)
def test_no_gpu_and_no_driver_are_told_apart(host, driver, check_id, phrases):
    checks = run_checks(Evidence(host, {}, {}, driver=driver))[1:]
    assert_cause([check.to_dict() for check in checks], check_id, *phrases)


def test_the_host_is_read_from_its_files(tmp_path):
    devices = {
        "gpu": ("0x10de", "0x030200"),
        "audio": ("0x10de", "0x040300"),
        "igpu": ("0x8086", "0x030000"),
    }
    for name, (vendor, kind) in devices.items():
        fakes.write(tmp_path / "sys/bus/pci/devices" / name / "vendor", vendor)
        fakes.write(tmp_path / "sys/bus/pci/devices" / name / "class", kind)
    fakes.write(tmp_path / "sys/bus/pci/devices/gpu/device", "0x2b85\n")
    fakes.write(tmp_path / ".dockerenv")
    fakes.write(tmp_path / "proc/sys/kernel/osrelease", "5.15.167.4-microsoft-standard-WSL2")
    host = look_at_host({"PATH": ""}, tmp_path)
    assert (host.pci_gpus, host.container, host.wsl, host.has_slurm) == (
        [0x2B85],
        "docker",
        True,
        False,
    )


def test_require_gpu_without_tensorflow_names_the_command_that_installs_it(machine):
    stderr = machine.python("import tfgpu_bootstrap as t; t.require_gpu()", check=False).stderr
    assert "GPUUnavailableError: TensorFlow does not import" in stderr
    assert f"{sys.executable} -m tfgpu_bootstrap fix" in stderr


@pytest.mark.parametrize("count", [0, -1, 1.5, "1", True])
def test_require_gpu_refuses_a_bad_count(count):
    with pytest.raises(ValueError, match="count must be"):
        require_gpu(count)


def test_a_second_gpu_that_is_old_fails_nothing(install):
    replace_wheel(install, "cudnn", "9.29.0.1")
    report = doctor(install, GPUSIM_CC="86,35")
    assert [c["id"] for c in report["checks"] if c["status"] in ("warn", "fail")] == ["gpu-support"]
    assert report["ok"]
    diagnosed(install, "cudnn", "hide this one", status="warn", GPUSIM_CC="86,61")


@pytest.mark.parametrize("file", ["pynvml.py", "pynvml/__init__.py"])
def test_another_packages_pynvml_is_no_fault_of_the_driver(install, file):
    fakes.write(install.site / file, "class NVMLError(Exception): pass")
    report = doctor(install)
    assert (report["ok"], report["facts"]["gpus"]) == (True, ["Simulated GPU"])


def test_require_gpu_does_not_blame_the_gpu_for_a_failed_import(install):
    fakes.write(install.site / "tensorflow/__init__.py", "raise ImportError('wrong numpy')")
    code = "import tfgpu_bootstrap as t; t.require_gpu()"
    stderr = install.machine.python(code, check=False).stderr
    assert "does not import (ImportError: wrong numpy)" in stderr
    assert "Repair the package that the error names" in stderr


@pytest.mark.parametrize(
    ("value", "status"), [("GPU-a0a0,GPU-1234", "warn"), ("0,7,-1", "warn"), ("0,-1,1", "pass")]
)
def test_a_list_of_gpus_that_ends_early(install, value, status):
    checks = doctor(install, GPUSIM_CC="80,80", CUDA_VISIBLE_DEVICES=value)["checks"]
    assert [check["status"] for check in checks if check["id"] == "visible-devices"] == [status]


@pytest.mark.parametrize(("driver", "status"), [(12040, "info"), (12090, "pass")])
def test_a_driver_that_is_older_than_ptxas(install, driver, status):
    (ptxas,) = (c for c in doctor(install, GPUSIM_DRIVER=driver)["checks"] if c["id"] == "ptxas")
    assert (ptxas["status"], "one core" in ptxas["summary"]) == (status, status == "info")


def test_two_gpus_need_nccl_unless_it_is_linked_in(bare):
    fakes.wheels(bare.site, without=["nccl"])
    assert "warn" not in [check["status"] for check in doctor(bare, GPUSIM_CC="80,80")["checks"]]
    release(bare, "2.21.0")
    assert "warn" not in [check["status"] for check in doctor(bare)["checks"]]
    phrases = ["MirroredStrategy will fail", "nvidia-nccl-cu12"]
    diagnosed(bare, "libraries", *phrases, status="warn", GPUSIM_CC="80,80")
    assert bare.start(GPUSIM_CC="80,80").stderr == ""


class TestFilesThatLookSound:
    """Each is named where it is the only one, and gives way to a good one."""

    # The identification block, and a module of 16 words.
    BITCODE = b"BC\xc0\xde" + b"\x35\0\0\0\1\0\0\0abcd" + b"\x21\0\0\0\x10\0\0\0" + bytes(64)

    def cudnn(self, bare, source):
        fakes.wheels(bare.site, without=["cudnn"])
        folder = fakes.libraries(bare.machine.folder / "cuda/lib64", "cudnn")
        (folder / "libcudnn.so.9.10.2").unlink()
        for name in ("libcudnn.so.9", "libcudnn_graph.so.9"):
            fakes.library(folder, name, source=source)
        bare.machine.variables["LD_LIBRARY_PATH"] = folder

    @pytest.mark.parametrize(
        ("source", "phrase"),
        [
            ('char parts[] = "libcudnn_ops.so libcudnn_cnn.so";', "lacks libcudnn_cnn.so.9"),
            ("long cudnnGetVersion() { return 90000; }", "cuDNN 9.0.0, and TensorFlow needs 9.3"),
        ],
    )
    def test_cudnn(self, bare, source, phrase):
        self.cudnn(bare, source)
        diagnosed(bare, "cudnn", phrase, "nvidia-cudnn-cu12")
        assert phrase in bare.start().stderr
        fakes.wheel(bare.site, "cudnn")
        assert bare.start().all_from(bare.site)

    @pytest.mark.parametrize("size", [2, 16, 20, 87])
    def test_libdevice(self, install, size):
        file = install.site / "nvidia/cuda_nvcc/nvvm/libdevice/libdevice.10.bc"
        file.write_bytes(self.BITCODE)
        assert doctor(install)["ok"]
        file.write_bytes(self.BITCODE[:size])
        diagnosed(install, "libdevice", f"{file} is cut short", "nvidia-cuda-nvcc-cu12")
        install.machine.plant("/usr/local/cuda", fakes.toolkit(install.machine.folder / "cuda"))
        assert (install.start().data_dir / "nvvm/libdevice" / file.name).read_text() == "bitcode"


def test_in_a_frozen_program_the_plan_starts_no_second_one(bare):
    program = fakes.write(bare.machine.folder / "app", "#!/bin/sh\ntouch started")
    program.chmod(0o755)
    code = f"""
        import sys, tfgpu_bootstrap
        sys.frozen, sys.executable = True, {str(program)!r}
        result = tfgpu_bootstrap.doctor(quiet=True).ok
    """
    assert (bare.run(code).result, (bare.machine.folder / "started").exists()) == (False, False)


def test_entries_of_sys_path_that_are_no_text_are_passed_over(install):
    code = """
        import sys, tfgpu_bootstrap
        sys.path += [None, b"/bytes"]
        result = [check.id for check in tfgpu_bootstrap.doctor(quiet=True).checks]
    """
    assert "import" in install.run(code).result
