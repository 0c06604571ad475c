"""The flags that turn XLA's cache on, and all that a result of autotuning depends on."""

from __future__ import annotations

import os
import sys
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from .._cuda import xla_flags
from .._cuda.frameworks import jax_dies_of
from .._cuda.known_flags import LIBRARIES, known_flags
from .._gpu.hardware import Hardware
from .._util import elf
from .exchange import FOLDER

# The second is for 2.21's convolutions.
_FLAGS = ("xla_gpu_per_fusion_autotune_cache_dir", "xla_gpu_experimental_autotuner_cache_dir")
_WORDS_OF_CACHE_FLAGS = ("autotune_cache", "autotuner_cache", "autotune_results")
# The libraries that compile and tune read variables with these beginnings.
_READ = ("TF_", "XLA_", "CUDNN_", "CUBLAS", "NVIDIA_TF32", "TRITON_", "CUDA_FORCE", "CUDA_DISABLE")
# These change no result. XLA_FLAGS is known more exactly from its history.
_WITHOUT_EFFECT = ("TF_CPP_", "TF_CONFIG", "TF_FORCE_GPU_ALLOW_GROWTH", "XLA_PYTHON_", "XLA_FLAGS")


class Setup(NamedTuple):
    """What XLA tunes with."""

    tensorflow: str  # Its folder.
    files: Sequence[str]  # CUDA's.
    hardware: Hardware | None  # None where no GPU is in use.

    def identity(self) -> object:
        """Neither the GPUs' number nor their UUIDs count, so a cluster's nodes share entries."""
        assert self.hardware
        gpus = sorted({(gpu.name, gpu.capability) for gpu in self.hardware.gpus})
        files = [*(os.path.join(self.tensorflow, name) for name in LIBRARIES), *self.files]
        return gpus, self.hardware.version, list(map(_identity, files))


def cache_flags(tensorflow: str) -> tuple[list[str], str]:
    """The flags to set for the TensorFlow in this folder, or why there are none."""
    known = known_flags(tensorflow, "XLA_FLAGS") or ()
    flags = [flag for flag in _FLAGS if flag in known]
    if not flags:
        return [], "this TensorFlow has no cache that is safe to use"
    flags = [flag for flag in flags if not jax_dies_of(flag, sys.path)]
    return flags, "" if flags else "JAX is installed, and does not know XLA's flag for it"


def has_own_cache(users_flags: str) -> bool:
    names = [flag.name for flag in xla_flags.parse(users_flags)[0]]
    return any(word in name for word in _WORDS_OF_CACHE_FLAGS for name in names)


def with_flags(users_flags: str, flags: Sequence[str]) -> str:
    """Ours go first, where neither a stray word nor an open quote can swallow them."""
    return " ".join([*(f"--{flag}={FOLDER}" for flag in flags), users_flags]).rstrip()


def variables_that_count(environ: Mapping[str, str]) -> list[tuple[str, str]]:
    names = (name for name in sorted(environ) if not name.startswith(_WITHOUT_EFFECT))
    return [(name, environ[name]) for name in names if name.startswith(_READ)]


def _identity(path: str) -> object:
    """Installers may give every file the same time, so some of the content counts too."""
    if not os.path.isfile(path):
        return None
    status = os.stat(path)
    return status.st_size, status.st_mtime_ns, elf.read_at(path, 0, 4096)
