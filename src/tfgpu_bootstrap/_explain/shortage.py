"""Reads the figures of a shortage of GPU memory, and judges from them who holds the memory."""

from __future__ import annotations

import functools
import math
import re
from bisect import bisect
from typing import Callable

from .messages import FIGURES, expand
from .text import Pattern, Window

_UNITS = ["bytes", "KiB", "MiB", "GiB", "TiB"]
_SIZE = re.compile(r"([\d.]+)\s?([KMGT]?)")
_SIZES = ("request", "in_use", "limit")
# TensorFlow's limit is what was free at its start, and every GPU of today has more than this.
_SMALLEST_OWN_LIMIT = 600 * 2**20


class ShortageReader:
    """Gathers the figures of the last shortage: each one's first value, as the rest follow from it.

    A run can survive a shortage, as in a notebook. Another one begins where the run has done more
    work, and then fails at another request or tensor.
    """

    def __init__(self) -> None:
        self._values: dict[str, str] = {}
        self._last_position = -1
        self._went_on = False

    def read(self, window: Window, end: int, offset: int, work: Callable[[], list[int]]) -> None:
        """Notes the figures that start before `end`. A later one may be cut off in this window.

        `work` lists the positions in the log at which work was done, in order.
        """
        found = sorted(
            (offset + match.start(), name, match["value"])
            for name, pattern in _patterns()
            for match in pattern.find(window)
            if match.start() < end
        )
        steps = work() if found else []
        for position, name, value in found:
            if self._values and bisect(steps, position) > bisect(steps, self._last_position):
                self._went_on = True
            if self._went_on and self._is_of_another_shortage(name, value):
                self._values, self._went_on = {}, False
            self._values.setdefault(name, value)
            self._last_position = position

    def _is_of_another_shortage(self, name: str, value: str) -> bool:
        # Work alone does not tell, as Python flushes stdout between the dump and the traceback.
        earlier = self._values.get(name, value)
        if name == "request":  # The allocator rounds it, and the exception does not.
            return not math.isclose(_parse_size(value), _parse_size(earlier), rel_tol=0.05)
        return name == "shape" and value != earlier

    def figures(self) -> dict[str, str]:
        """Returns the figures as a report words them."""
        figures = {**self._values}
        for name, size in self._sizes().items():
            figures[name] = _format_size(size)
        if "in_use" in figures and "limit" in figures:
            unit = figures["limit"].split()[-1]
            figures["in_use"] = figures["in_use"].replace(f" {unit}", "")
        return figures

    def holder(self) -> str | None:
        """Returns `memory-held-here` or `memory-held-elsewhere`, if the figures show which."""
        sizes = self._sizes()
        if "limit" not in sizes or "in_use" not in sizes:
            return None
        needed = sizes["in_use"] + sizes.get("request", 0)
        if sizes["limit"] < _SMALLEST_OWN_LIMIT:
            return "memory-held-elsewhere"
        if needed >= sizes["limit"] / 2:
            return "memory-held-here"
        # A pool that grows on demand finds its room taken long before it reaches its limit.
        return "memory-held-elsewhere" if "request" in sizes else None

    def _sizes(self) -> dict[str, float]:
        return {name: _parse_size(self._values[name]) for name in _SIZES if name in self._values}


def _parse_size(text: str) -> float:
    """Returns the bytes in a size such as `4096`, `256B`, `3.94G` or `6.12GiB`."""
    match = _SIZE.match(text)
    assert match
    number, prefix = match.groups()
    return float(number) * 1024.0 ** ["", "K", "M", "G", "T"].index(prefix)


def _format_size(size: float) -> str:
    """Returns a size with three digits, as in `68.7 GiB`."""
    for unit in _UNITS[:-1]:
        if round(size) < 1000:
            return f"{size:.3g} {unit}"
        size /= 1024
    return f"{size:.3g} {_UNITS[-1]}"


@functools.lru_cache(maxsize=1)
def _patterns() -> list[tuple[str, Pattern]]:
    return [(name, expand(source)) for name, sources in FIGURES.items() for source in sources]
