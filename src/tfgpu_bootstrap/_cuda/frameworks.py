"""What PyTorch or JAX would share with TensorFlow in this process: libraries, and XLA_FLAGS.

A process holds one library of each name, and whoever asks later gets the first one's.
"""

from __future__ import annotations

import glob
import os
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from .._util import elf
from .._util.files import first_file
from .loader import search_of
from .tensorflow import Needs

# Each framework's own libraries that ask for CUDA's, by the folder that they lie in.
_FRAMEWORKS = {
    "torch": ("PyTorch", "lib/libtorch_cuda*.so"),
    "jax_plugins": ("JAX", "xla_cuda*/xla_cuda_plugin.so"),
}
_XLA_IN_JAX = (
    "jaxlib/libjax_common.so",
    "jaxlib/xla_extension.so",
    "jax_plugins/*/xla_*_plugin.so",
)


class Claim(NamedTuple):
    """The file that another framework takes under a name that TensorFlow uses too."""

    framework: str
    path: str
    cuda: int  # The major that the framework is built for.
    users: tuple[str, ...]  # The framework's libraries.

    def symbol_lacking_in(self, substitute: str) -> str | None:
        """One that the framework needs from its own copy, and that `substitute` does not have."""
        lost = elf.symbols(self.path)[0] - elf.symbols(substitute)[0]
        siblings = glob.glob(os.path.join(glob.escape(os.path.dirname(self.path)), "*.so.*"))
        soname = os.path.basename(self.path)
        for user in [*self.users, *siblings]:
            wanted = elf.symbols(user)[1] if soname in elf.needed(user) else {}
            if needed := lost.intersection(wanted):
                return min(needed)
        return None


def find_claims(needs: Needs) -> dict[str, Claim]:
    """By the library's family."""
    claims: dict[str, Claim] = {}
    for framework, users in _installed(needs):
        folders = search_of(users[0]).folders
        for family, library in needs.libraries.items():
            if path := first_file(*(os.path.join(folder, library.name) for folder in folders)):
                claim = Claim(framework, os.path.normpath(path), _cuda_of(users), users)
                claims.setdefault(family, claim)
    return claims


def jax_dies_of(flag: str, python_path: Iterable[str]) -> bool:
    """JAX reads XLA_FLAGS too, and aborts at a flag that it does not know."""
    name = flag.lstrip("-").partition("=")[0]
    return any(
        not _has_string(library, name)
        for folder in python_path
        for pattern in _XLA_IN_JAX
        for library in glob.glob(os.path.join(glob.escape(str(folder)), pattern))
    )


def _has_string(library: str, text: str) -> bool:
    import mmap

    try:
        with open(library, "rb") as file, mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as data:
            return data.find(text.encode() + b"\0") >= 0
    except (OSError, ValueError):
        return False


def _installed(needs: Needs) -> Iterator[tuple[str, tuple[str, ...]]]:
    for package, (framework, pattern) in _FRAMEWORKS.items():
        folders = (f"{entry or '.'}/{package}" for entry in needs.python.path)
        folder = next(filter(os.path.isdir, folders), None)
        users = glob.glob(os.path.join(glob.escape(folder), pattern)) if folder else []
        if users:
            yield framework, tuple(sorted(map(os.path.abspath, users)))


def _cuda_of(users: tuple[str, ...]) -> int:
    """From `libcudart.so.13` among PyTorch's needs, or from JAX's folder `xla_cuda13`."""
    runtimes = [name for name in elf.needed(users[0]) if name.startswith("libcudart.so.")]
    major = runtimes[0].split(".")[2] if runtimes else os.path.dirname(users[0])[-2:]
    return int(major) if major.isdecimal() else 0
