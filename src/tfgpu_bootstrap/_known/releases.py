"""One record for each release of TensorFlow. No other source file has a table of them."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

from .._util.text import Version, parse_version

# The packages that unpack to the folder `tensorflow`. Each CPU build names its CUDA build.
CUDA_13_PACKAGES = ("tensorflow-cuda13", "tf-nightly-cuda13")
CUDA_PACKAGES = ("tensorflow", "tensorflow-gpu", "tf-nightly", *CUDA_13_PACKAGES)
CPU_PACKAGES = {
    "tensorflow-cpu": "tensorflow",
    "tensorflow-intel": "tensorflow",
    "tf-nightly-cpu": "tf-nightly",
    "tf-nightly-intel": "tf-nightly",
}
PACKAGES = (*CUDA_PACKAGES, *CPU_PACKAGES)
# From TensorFlow's install guide.
FIRST_WITH_CUDA_IN_TENSORFLOW = (2, 1)  # Before, the CUDA build is tensorflow-gpu.
FIRST_WITHOUT_WINDOWS = (2, 11)
FIRST_TO_NEED_XLA = (2, 11)  # From its release notes: Keras's new optimizers compile their step.
RELEASE_FOR_OLD_GPUS = "2.19.1"  # With its own pins.
# From the table in tensorflow-metal's own description. Its last release, of January 2025, has
# wheels up to Python 3.12. That later TensorFlows do not import beside it is from public reports.
METAL_PAIR = "tensorflow==2.18.1 tensorflow-metal==1.2.0"
FIRST_WITHOUT_METAL = (2, 20)


class Release(NamedTuple):
    """The defaults are what we expect of a release that is newer than any here."""

    version: str

    # What `fix` must know before it is installed, from the files of its wheel.
    pythons: range = range(0)  # The minors of Python 3.
    cuda: Version = ()
    cudnn: Version = ()  # The oldest that it accepts.
    oldest_gpu: int = 0
    megabytes: int = 0  # Unpacked.
    requires: Mapping[str, str] = {}  # Its bounds on the packages that others pin too.
    keras: int = 3
    extra_pins_wheels: bool = False  # Whether `and-cuda` allows only one version of each.

    # Its quirks. Seen, unless a source is given.
    numpy: str = ""  # The versions with which it starts, which it may not declare.
    opens_curand: bool = False
    linked_nccl_until: int = 0  # Where NCCL is linked in, its last GPU. It has no PTX.
    needs_xla: bool = True  # Otherwise Keras trains without ptxas and libdevice.
    needs_nvml: bool = True  # Without it, it lists no GPU, and gives no reason.
    falls_back_on_driver: bool = False  # Where ptxas does not know the GPU, the driver compiles.
    writes_sm_90a: bool = False  # Its XLA writes that target for every later GPU too.
    triton_gemm_until: int = 999  # For a later GPU, XLA's own matrix products do not compile.
    h100_driver: int = 0  # The oldest on which its kernels load there, even when retargeted.
    xla_aborts_on: tuple[int, ...] = ()
    crashes_with_triton: bool = False  # From public bug reports.
    # From public bug reports: this cuDNN works, where 9.3 and 9.5 fail at a fused convolution.
    wanted_cudnn: Version = ()

    @property
    def number(self) -> Version:
        """Such as (2, 21). A build without a version counts as newer than any."""
        return parse_version(self.version)[:2] or (99, 0)

    @property
    def prefers_ptxas_on_path(self) -> bool:
        return self.number < (2, 16)

    @property
    def reads_cuda_home(self) -> bool:
        return self.number >= (2, 21)

    @property
    def protobuf(self) -> str:
        """The versions with which it imports, which it may not declare."""
        return "<3.21" if self.number < (2, 12) else ""

    @property
    def aborts_without_ptxas(self) -> bool:
        """At a function that XLA compiles. Later releases raise an error, or do without."""
        return self.number < (2, 5)

    @property
    def flags_for_kepler(self) -> list[str]:
        """Without them, XLA asks cuBLAS for a matrix product in a way that those GPUs lack."""
        if not (2, 12) <= self.number <= (2, 14):
            return []
        flags = ["--xla_gpu_enable_xla_runtime_executable=false"]
        if self.number == (2, 14):  # Its autotuner aborts where no such way works.
            flags.append("--xla_gpu_autotune_level=0")
        return flags

    def fails_at_fused_convolutions(self, cudnn: Version) -> bool:
        return bool(self.wanted_cudnn) and (9, 0) <= cudnn < (9, 6)

    def objection(self, gpu: int | None, driver: int) -> str | None:
        """Why a listed release does not run on this GPU and this driver. Either may be unknown."""
        if 0 < driver // 1000 < self.cuda[0] or (gpu == 90 and 0 < driver < self.h100_driver):
            return "the driver is too old"
        if gpu and gpu < self.oldest_gpu:
            return f"compute capability {gpu / 10} is too old"
        return "XLA aborts on that GPU" if gpu in self.xla_aborts_on else None


# Seen: TensorFlow's import sets an attribute on `numpy.issubdtype`, which 2.6 made a C function.
_BEFORE_NUMPY_2_6 = "<2.6"

# fmt: off
RELEASES = [
    Release(
        "2.22.1", range(10, 15), cuda=(12, 5), cudnn=(9, 10), oldest_gpu=60, megabytes=2200,
        numpy=f">=2,{_BEFORE_NUMPY_2_6}", h100_driver=12030,
        # With "PTX version 8.5 does not support target 'sm_100'", whatever the ptxas.
        xla_aborts_on=(100, 103, 121),
        requires={
            "numpy": ">=1.26.0", "protobuf": ">=6.31.1,<8", "keras": ">=3.12.0",
            "ml-dtypes": ">=0.5.1,<1", "h5py": ">=3.11.0,<3.15", "flatbuffers": ">=25.9.23",
            "wrapt": ">=1.11.0",
        },
    ),
    Release(
        "2.21.0", range(10, 14), cuda=(12, 5), cudnn=(9, 3), oldest_gpu=60, megabytes=2000,
        crashes_with_triton=True, wanted_cudnn=(9, 24), numpy=_BEFORE_NUMPY_2_6,
        requires={
            "numpy": ">=1.26.0", "protobuf": ">=6.31.1,<8", "keras": ">=3.12.0",
            "ml-dtypes": ">=0.5.1,<1", "h5py": ">=3.11.0,<3.15", "flatbuffers": ">=25.9.23",
            "wrapt": ">=1.11.0",
        },
    ),
    Release(
        "2.20.0", range(9, 14), cuda=(12, 5), cudnn=(9, 3), oldest_gpu=60, megabytes=1900,
        needs_nvml=False, crashes_with_triton=True, numpy=_BEFORE_NUMPY_2_6,
        requires={
            "numpy": ">=1.26.0", "protobuf": ">=5.28.0", "keras": ">=3.10.0",
            "ml-dtypes": ">=0.5.1,<1", "h5py": ">=3.11.0", "flatbuffers": ">=24.3.25",
            "wrapt": ">=1.11.0", "tensorboard": "~=2.20.0",
        },
    ),
    Release(
        "2.19.1", range(9, 13), cuda=(12, 5), cudnn=(9, 3), oldest_gpu=60, megabytes=1900,
        extra_pins_wheels=True, linked_nccl_until=90, needs_nvml=False,
        requires={
            "numpy": ">=1.26.0,<2.2", "protobuf": ">=3.20.3,<6", "keras": ">=3.5.0",
            "ml-dtypes": ">=0.5.1,<1", "h5py": ">=3.11.0", "flatbuffers": ">=24.3.25",
            "wrapt": ">=1.11.0", "tensorboard": "~=2.19.0",
        },
    ),
    Release(
        "2.18.1", range(9, 13), cuda=(12, 5), cudnn=(9, 3), oldest_gpu=60, megabytes=1750,
        extra_pins_wheels=True, linked_nccl_until=90, needs_nvml=False,
        triton_gemm_until=90,  # In 16 bits, with "LLVM ERROR: Unsupported rounding mode".
        requires={
            "numpy": ">=1.26.0,<2.1", "protobuf": ">=3.20.3,<6", "keras": ">=3.5.0",
            "ml-dtypes": ">=0.4.0,<1", "h5py": ">=3.11.0", "flatbuffers": ">=24.3.25",
            "wrapt": ">=1.11.0", "tensorboard": "~=2.18.0",
        },
    ),
    Release(
        "2.17.1", range(9, 13), cuda=(12, 3), cudnn=(8, 9), oldest_gpu=60, megabytes=1800,
        extra_pins_wheels=True, linked_nccl_until=90, needs_nvml=False, numpy="<2",
        writes_sm_90a=True, triton_gemm_until=90,
        requires={
            "numpy": ">=1.23.5,<2", "protobuf": ">=3.20.3,<5", "keras": ">=3.2.0",
            "ml-dtypes": ">=0.3.1,<0.5", "h5py": ">=3.10.0", "flatbuffers": ">=24.3.25",
            "wrapt": ">=1.11.0", "tensorboard": "~=2.17.0",
        },
    ),
    Release(
        "2.16.1", range(9, 13), cuda=(12, 3), cudnn=(8, 9), oldest_gpu=50, megabytes=1800,
        extra_pins_wheels=True, linked_nccl_until=90, needs_nvml=False, numpy="<2",
        writes_sm_90a=True, triton_gemm_until=90,
        requires={
            "numpy": ">=1.23.5,<2", "protobuf": ">=3.20.3,<5", "keras": ">=3.0.0",
            "ml-dtypes": "~=0.3.1", "h5py": ">=3.10.0", "flatbuffers": ">=23.5.26",
            "wrapt": ">=1.11.0", "tensorboard": "~=2.16.0",
        },
    ),
    Release(
        "2.15.1", range(9, 12), cuda=(12, 2), cudnn=(8, 9), oldest_gpu=50, megabytes=1450, keras=2,
        extra_pins_wheels=True, linked_nccl_until=89, needs_nvml=False, numpy="<2",
        falls_back_on_driver=True,
        requires={
            "numpy": ">=1.23.5,<2", "protobuf": ">=3.20.3,<5", "keras": "~=2.15.0",
            "ml-dtypes": "~=0.3.1", "h5py": ">=2.9.0", "flatbuffers": ">=23.5.26",
            "wrapt": ">=1.11.0,<1.15", "tensorboard": "~=2.15.0",
        },
    ),
    Release(
        "2.14.1", range(9, 12), cuda=(11, 8), cudnn=(8, 7), oldest_gpu=35, megabytes=1450, keras=2,
        extra_pins_wheels=True, linked_nccl_until=89, needs_nvml=False, numpy="<2",
        falls_back_on_driver=True,
        requires={
            "numpy": ">=1.23.5,<2", "protobuf": ">=3.20.3,<5", "keras": "~=2.14.0",
            "ml-dtypes": "==0.2.0", "h5py": ">=2.9.0", "flatbuffers": ">=23.5.26",
            "wrapt": ">=1.11.0,<1.15", "tensorboard": "~=2.14.0",
        },
    ),
    Release(  # The last for Python 3.8.
        "2.13.1", range(8, 12), cuda=(11, 8), cudnn=(8, 6), oldest_gpu=35, megabytes=1300, keras=2,
        extra_pins_wheels=True, linked_nccl_until=89, needs_nvml=False, numpy="<2",
        falls_back_on_driver=True, opens_curand=True,
        requires={
            "numpy": ">=1.22,<=1.24.3", "protobuf": ">=3.20.3,<5", "keras": "~=2.13.1",
            "h5py": ">=2.9.0", "flatbuffers": ">=23.1.21", "wrapt": ">=1.11.0",
            "tensorboard": "~=2.13.0", "tensorflow-estimator": "~=2.13.0",
            "gast": ">=0.2.1,<=0.4.0", "typing-extensions": ">=3.6.6,<4.6",
        },
    ),
]
_OLDER = RELEASES[-1]._replace(
    version="", pythons=range(0), cuda=(), cudnn=(), oldest_gpu=0, megabytes=0, requires={}
)
LAST_FOR_WINDOWS = _OLDER._replace(
    version="2.10.1", pythons=range(7, 11), cuda=(11, 2), cudnn=(8, 1), oldest_gpu=35,
    megabytes=1100, needs_xla=False,
    requires={
        "numpy": ">=1.20", "protobuf": ">=3.9.2,<3.20", "keras": "~=2.10.0", "h5py": ">=2.9.0",
        "flatbuffers": ">=2.0", "wrapt": ">=1.11.0", "tensorboard": "~=2.10.0",
        "gast": ">=0.2.1,<=0.4.0", "tensorflow-estimator": "~=2.10.0",
    },
)
# fmt: on


def is_placeholder(package: str, version: str) -> bool:
    """Seen: PyPI holds the names of the CUDA 13 builds with empty packages of version 0.0.1."""
    return package in CUDA_13_PACKAGES and parse_version(version) < (1,)


def release_of(version: str) -> Release:
    """The record for a version such as `2.21.0`, whether or not it is listed."""
    unlisted = Release(version, numpy=RELEASES[0].numpy)
    for release in RELEASES:
        if release.number == unlisted.number:
            return release._replace(version=version)
    if unlisted.number > RELEASES[-1].number:
        return unlisted
    return _OLDER._replace(version=version, needs_xla=unlisted.number >= FIRST_TO_NEED_XLA)
