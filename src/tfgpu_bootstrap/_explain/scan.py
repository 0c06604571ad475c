"""Reads through a log once, for its known messages, its other errors and its last progress."""

from __future__ import annotations

import functools
import re
from bisect import bisect_left
from collections import Counter
from dataclasses import dataclass, field
from typing import Iterable, Iterator, NamedTuple

from .errors import (
    Blame,
    ErrorLine,
    Severity,
    blame_crash,
    blame_error,
    blame_source_file,
    blame_traceback,
    error_lines,
    is_heading,
    is_in_warning,
    line_around,
)
from .messages import MEMORY_SIGNS, MESSAGES, Effect, Message, MessageKind, patterns_of
from .setting import Setting, SettingReader
from .shortage import ShortageReader
from .text import Pattern, Window, windows

_MAX_UNKNOWN = 20
_MAX_CAPTURES = 10
_MAX_QUOTE = 300
# This replaces the text that a message masks, so that positions stay the same. No window has a NUL.
_MASK = "\0"
# Lines that differ only in times, ranks, sizes or addresses are one message.
_NUMBER = re.compile(r"\d[\da-fx]*")
_TRACEBACKS = ("exception", "cut-traceback")
_BOILERPLATE = re.compile(
    r"\{\{function_node \S+\}\} |tensorflow\.python\.framework\.errors(?:_impl)?\."
)
_FAILURES = (Effect.FATAL, Effect.NO_GPU, Effect.RECOVERABLE)

# A value in tqdm's brackets does not count, since it draws its bar once more as a program dies.
_METRIC_VALUE = r"[\s:='\"]{1,9}\d+\.\d\d(?![^\n]{0,100}\](?:\n|$))"
_FINISHED = [
    Pattern(r"raining (?:is )?(?:finished|complete|done)"),
    Pattern(r"Finished training"),
    Pattern(r"network is now trained"),
    Pattern(r"finished with exit code 0\b"),
]
# `Epoch 1/5` comes before any work, and the source line `loss = 0.5 * x` may be in a traceback.
_WORKING = [
    *(Pattern(name + _METRIC_VALUE) for name in ("loss", "Loss", "accuracy", "Accuracy", "acc")),
    *map(Pattern, ["s/step", "s/epoch", "s/sample", "step/sec", "examples/sec"]),
    *map(Pattern, ["sec/step", "sec/batch", "images/sec"]),
    Pattern(r"Epoch (?:[2-9]|[1-9]\d+)/\d"),
    Pattern(r"The caller indicates that this is not a failure"),
]
_FIRST_EPOCH = Pattern(r"Epoch 1/\d")
# A traceback starts at the frame that caught the exception. This one starts at the top level.
_TOP_LEVEL_TRACEBACK = Pattern(
    r"Traceback \(most recent call last\):\s?\n"
    r"[^\n]{0,80}?File\s[^\n]{0,300}?, in (?P<function>_run_module_as_main|<module>)"
)
# Redirected stdout waits in two buffers of 8 KiB, which Python may write after the traceback.
_BUFFERED = 16384


@dataclass
class KnownMessage:
    """Sums up all occurrences of one message of messages.toml."""

    counts: Counter[Pattern] = field(default_factory=Counter)
    last_position: int = 0
    only_in_warnings: bool = True
    # This is the severity of the worst error line that it was in.
    severity: Severity = Severity.LOGGED
    # Each `{name}` in the message's patterns maps to the different texts found there.
    captures: dict[str, list[str]] = field(default_factory=dict)
    # Only a traceback or a crash has a stack that points to a part.
    blame: Blame | None = None

    @property
    def count(self) -> int:
        """Returns how often it occurred. One error often matches several of its patterns."""
        return max(self.counts.values())


@dataclass
class UnknownError:
    """Sums up all occurrences of an error line that no message matches."""

    text: str
    severity: Severity
    blame: Blame | None
    first_position: int
    count: int = 0
    last_position: int = 0


@dataclass
class Scan:
    """Holds what was found in a log. A position is a count of characters from its start."""

    known: dict[str, KnownMessage] = field(default_factory=dict)
    unknown: dict[Severity, dict[str, UnknownError]] = field(default_factory=dict)
    # This counts the lines that did not fit into `unknown`.
    unlisted: Counter[Severity] = field(default_factory=Counter)
    # This is where the log last shows work being done, or -1.
    last_progress: int = -1
    # This is the first text that is not blank.
    opening: str = ""
    setting: Setting = field(default_factory=Setting)
    # Each message that the setting ruled out maps to the one that took its place.
    replaced: dict[str, str] = field(default_factory=dict)

    def unknown_errors(self) -> list[UnknownError]:
        """Returns the unknown errors of every severity."""
        return [error for listed in self.unknown.values() for error in listed.values()]


class _Hit(NamedTuple):
    """Holds the matches of one of a message's patterns in one window."""

    message: Message
    pattern: Pattern
    matches: list[re.Match[str]]


def scan_log(chunks: Iterable[str]) -> Scan:
    """Returns what the log holds, without the messages that its setting rules out."""
    scan = Scan()
    progress = _ProgressReader()
    setting = SettingReader()
    shortage = ShortageReader()
    offset = 0
    masked = 0  # A mask from the previous window reaches this far into the current one.
    for text, end in windows(chunks):
        scan.opening = scan.opening or text.strip()[:1000]
        window = Window(_MASK * masked + text[masked:])
        setting.read(window, end)
        masking_hits = _search(window, masks=True)
        spans = sorted(match.span() for hit in masking_hits for match in hit.matches)
        window.text = _masked(window.text, spans)
        hits = masking_hits + _search(window, masks=False)
        _drop_needless_generic_matches(text, hits)

        lines = error_lines(window)
        fatal_lines = [line for line in lines if line.severity > Severity.LOGGED]
        for hit in hits:
            _count_known(scan, hit, fatal_lines, end, offset)
        if _has_memory_sign(scan):
            shortage.read(window, end, offset, functools.partial(progress.steps, window, offset))
        for line, previous_end in _unknown_lines(hits, lines):
            if line.start < end:
                _count_unknown(scan, window.text, line, previous_end, offset)
        progress.read(window, offset)

        masked = max((stop - end for start, stop in spans if start < end < stop), default=0)
        offset += end
    scan.last_progress = progress.last_progress()
    scan.setting = setting.setting()
    scan.setting.figures = shortage.figures()
    scan.setting.contents = _contents(scan, progress.has_training(), shortage.holder())
    _apply_setting(scan)
    return scan


@functools.lru_cache(maxsize=2)
def _message_patterns(masks: bool) -> list[tuple[Message, Pattern]]:
    messages = [message for message in MESSAGES.values() if message.masks == masks]
    return [(message, pattern) for message in messages for pattern in patterns_of(message)]


def _search(window: Window, masks: bool) -> list[_Hit]:
    """Returns the hits of the messages that mask their text, or of those that do not."""
    hits = []
    for message, pattern in _message_patterns(masks):
        if matches := pattern.find(window):
            hits.append(_Hit(message, pattern, matches))
    return hits


def _masked(text: str, spans: list[tuple[int, int]]) -> str:
    """Returns the text with these spans blanked out. They are sorted, and may overlap."""
    pieces = []
    done = 0
    for start, end in spans:
        if end > done:
            pieces.append(text[done:start])
            pieces.append(_MASK * (end - max(start, done)))
            done = end
    pieces.append(text[done:])
    return "".join(pieces)


def _drop_needless_generic_matches(text: str, hits: list[_Hit]) -> None:
    """Drops a generic message's matches in the lines in which something more exact is known."""
    generic_hits = [hit for hit in hits if hit.message.kind is MessageKind.GENERIC]
    if not generic_hits:
        return
    vague_kinds = (MessageKind.GENERIC, MessageKind.EXIT)
    exact = _starts(hit for hit in hits if hit.message.kind not in vague_kinds)
    for hit in generic_hits:
        hit.matches[:] = [
            match
            for match in hit.matches
            if not _any_between(exact, *line_around(text, match.start()))
        ]


def _starts(hits: Iterable[_Hit]) -> list[int]:
    return sorted([match.start() for hit in hits for match in hit.matches])


def _any_between(positions: list[int], start: int, end: int) -> bool:
    """Tells whether one of the sorted positions is at or after `start`, and before `end`."""
    first = bisect_left(positions, start)
    return first < len(positions) and positions[first] < end


def _unknown_lines(hits: list[_Hit], lines: list[ErrorLine]) -> Iterator[tuple[ErrorLine, int]]:
    """Yields each error line that no message explains, and the end of the error line before it."""
    # A traceback names no cause, and what is harmless cannot be why a run died.
    causes = [
        hit
        for hit in hits
        if hit.message.effect is not Effect.HARMLESS and hit.message.id not in _TRACEBACKS
    ]
    # The shell's `Aborted` may seem to be in the line of the check that failed.
    causes_of_aborts = [hit for hit in causes if hit.message.kind is not MessageKind.EXIT]
    explained_at = {
        Severity.LOGGED: _starts(hits),
        Severity.RAISED: _starts(causes),
        Severity.ABORTED: _starts(causes_of_aborts),
    }
    previous_end = 0
    for line in lines:
        if not _any_between(explained_at[line.severity], line.start - line.text_above, line.end):
            yield line, previous_end
        previous_end = line.end


def _count_known(
    scan: Scan, hit: _Hit, fatal_lines: list[ErrorLine], end: int, offset: int
) -> None:
    """Adds a hit to the scan. What starts after `end` is counted with the next window."""
    starts = [match.start() for match in hit.matches]
    count = bisect_left(starts, end)
    if count == 0:
        return
    starts, matches = starts[:count], hit.matches[:count]
    text = matches[0].string
    known = scan.known.setdefault(hit.message.id, KnownMessage())
    known.counts[hit.pattern] += count
    is_latest = offset + starts[-1] >= known.last_position
    if is_latest:
        known.last_position = offset + starts[-1]
    for name in matches[0].groupdict():
        texts = known.captures.get(name, []) + [match[name] for match in matches]
        if name == "add_on":  # It is captured as a folder's name, and shown as a package's.
            texts = [folder.replace("_", "-") for folder in texts]
        limit = 1 if name == "detail" else _MAX_CAPTURES
        known.captures[name] = list(dict.fromkeys(texts))[:limit]
    if hit.message.effect is Effect.HARMLESS:
        return

    if is_latest and hit.message.id in _TRACEBACKS:
        known.blame = blame_traceback(text, starts[-1])
    elif is_latest and hit.message.id == "crash":
        known.blame = blame_crash(text, starts[-1])
    for line in fatal_lines:
        is_worse = line.severity > known.severity
        if is_worse and _any_between(starts, line.start - line.text_above, line.end):
            known.severity = line.severity
    if known.only_in_warnings:
        known.only_in_warnings = all(is_in_warning(text, start) for start in starts)


def _count_unknown(scan: Scan, text: str, line: ErrorLine, previous_end: int, offset: int) -> None:
    """Adds an unknown error line to the scan. Its stack starts after `previous_end`."""
    quoted = _quote_and_key(text[line.start : line.end])
    if quoted is None:
        return
    quote, key = quoted
    listed = scan.unknown.get(line.severity, {})
    if key not in listed:
        blame = blame_source_file(text, line)
        if not blame and line.severity > Severity.LOGGED:
            blame = blame_error(quote, text[previous_end : line.start])
        if not (quote or blame):
            return
        if len(listed) == _MAX_UNKNOWN:
            # Make room for the newest, since a run's last error matters most.
            _, dropped = listed.popitem()
            scan.unlisted[line.severity] += dropped.count
        listed[key] = UnknownError(quote, line.severity, blame, offset + line.end)
        scan.unknown[line.severity] = listed
    listed[key].count += 1
    listed[key].last_position = offset + line.end


@functools.lru_cache(maxsize=64)  # A huge log is mostly a few errors, over and over.
def _quote_and_key(line: str) -> tuple[str, str] | None:
    """Returns the line as it is quoted, and the same without numbers. A heading gives None."""
    line = " ".join(line.replace(_MASK, " ").split())
    if is_heading(line):
        return None
    line = _BOILERPLATE.sub("", line)
    if len(line) > _MAX_QUOTE:
        line = line[:_MAX_QUOTE] + "..."
    return line, _NUMBER.sub("0", line)


class _UncaughtTraceback(NamedTuple):
    """Locates a traceback that starts at the program's top level."""

    text: str
    offset: int
    start: int
    is_from_runpy: bool


class _ProgressReader:
    """Finds the last place at which a log shows work being done."""

    def __init__(self) -> None:
        self._has_first_epoch = False
        self._last_finish = -1
        self._last_work = -1
        self._traceback: _UncaughtTraceback | None = None
        self._last_work_before_tracebacks_window = -1

    def read(self, window: Window, offset: int) -> None:
        """Notes the progress in a window that starts at `offset` in the log."""
        if traceback := _last_uncaught_traceback(window, offset):
            self._traceback = traceback
            # Windows overlap, and what lies in this one is searched again if it is needed.
            self._last_work_before_tracebacks_window = min(self._last_work, offset - 1)
        self._has_first_epoch = self._has_first_epoch or bool(_FIRST_EPOCH.find(window))
        self._last_finish = max(self._last_finish, _last_end(_FINISHED, window, offset))
        last_step = _last_end(_WORKING, window, offset)
        self._last_work = max(self._last_work, self._last_finish, last_step)

    def steps(self, window: Window, offset: int) -> list[int]:
        """Lists the positions of the work in a window that is not read yet, and the last before."""
        ends = [offset + match.end() for pattern in _WORKING for match in pattern.find(window)]
        return sorted([self._last_work, *ends])

    def has_training(self) -> bool:
        """Tells whether training began, even if no step of it ended."""
        return self._has_first_epoch or self._last_work >= 0

    def last_progress(self) -> int:
        """Returns its position, or -1. Output that was flushed as the process died is left out."""
        traceback = self._traceback
        if traceback is None:
            return self._last_work
        position = traceback.offset + traceback.start
        # A script may catch an exception at its top level, but `python -m` catches none.
        went_on = self._last_finish > position or self._last_work > position + _BUFFERED
        if went_on and not traceback.is_from_runpy:
            return self._last_work
        above = Window(traceback.text[: traceback.start])
        last_above = _last_end([*_WORKING, *_FINISHED], above, traceback.offset)
        return max(self._last_work_before_tracebacks_window, last_above)


def _last_end(patterns: list[Pattern], window: Window, offset: int) -> int:
    """Returns the position in the log at which the last match of any pattern ends, or -1."""
    ends = [pattern.last_end(window) for pattern in patterns]
    return max((offset + end for end in ends if end is not None), default=-1)


def _last_uncaught_traceback(window: Window, offset: int) -> _UncaughtTraceback | None:
    for match in reversed(_TOP_LEVEL_TRACEBACK.find(window)):
        is_from_runpy = match["function"] != "<module>"
        above = window.text[max(match.start() - 1000, 0) : match.start()]
        line_above = above.rstrip("\n").rpartition("\n")[2]
        # `logging.exception` writes such a line above the traceback of what was caught.
        was_logged = "ERROR" in line_above
        if is_from_runpy or not was_logged:
            return _UncaughtTraceback(window.text, offset, match.start(), is_from_runpy)
    return None


def _has_memory_sign(scan: Scan) -> bool:
    return any(message_id in scan.known for message_id in MEMORY_SIGNS)


def _contents(scan: Scan, has_training: bool, memory_holder: str | None) -> set[str]:
    """Returns all the names for which the condition `log has NAME` holds."""
    contents = {*scan.known, *scan.setting.names, *scan.setting.numbers, *scan.setting.figures}
    if _has_memory_sign(scan):
        contents.add("memory-sign")
    if memory_holder:
        contents.add(memory_holder)
    if scan.last_progress >= 0:
        contents.add("progress")
    if has_training:
        contents.add("training")
    for message_id in scan.known:
        message = MESSAGES[message_id]
        if message.kind is not MessageKind.EXIT and message.effect in _FAILURES:
            contents.add("failure")
    if any(severity > Severity.LOGGED for severity in scan.unknown):
        contents.add("failure")
    return contents


def _apply_setting(scan: Scan) -> None:
    """Drops the messages whose conditions do not hold, and adds those that replace others."""
    possible = []
    for message in MESSAGES.values():
        if scan.setting.meets(message.when):
            possible.append(message)
        else:
            scan.known.pop(message.id, None)
    for message in possible:
        others = [
            other
            for other in message.replaces
            if other in scan.known and other not in scan.replaced
        ]
        if others:
            sources = [scan.known[name] for name in (message.id, *others) if name in scan.known]
            scan.known[message.id] = _merged(sources)
            scan.replaced.update(dict.fromkeys(others, message.id))


def _merged(sources: list[KnownMessage]) -> KnownMessage:
    """Returns the occurrences of several messages as those of one."""
    merged = KnownMessage()
    for source in sources:
        merged.counts += source.counts
        merged.last_position = max(merged.last_position, source.last_position)
        merged.only_in_warnings &= source.only_in_warnings
        merged.severity = max(merged.severity, source.severity)
        merged.captures.update(source.captures)
    return merged
