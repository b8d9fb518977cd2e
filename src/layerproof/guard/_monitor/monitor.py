"""The monitor as users hold it."""

import logging
import os
import threading
from collections.abc import Iterator
from typing import Any, Self, Unpack

import numpy as np
from numpy.typing import NDArray

from layerproof.errors import LayerproofError
from layerproof.guard._guard import Guard, Reading
from layerproof.guard._monitor.backlog import Backlog
from layerproof.guard._monitor.bets import Bets, tally
from layerproof.guard._monitor.checkpoint import Checkpoint, Saved, digest
from layerproof.guard._monitor.ladders import Ladders
from layerproof.guard._monitor.window import Window
from layerproof.guard._outcomes import Outcomes
from layerproof.guard._reference import Reference
from layerproof.guard._suitability import suitability
from layerproof.guard._verdict import Verdict

logger = logging.getLogger("layerproof")

WINDOW, FALSE_ALARM_RATE = 500, 0.05
MAX_PIECE = 2000
"""Of rows that are tested at once."""
NOTABLE_REPEATS, MAX_REPEATS = 0.02, 0.5
"""Shares of the calibration rows."""


class Monitor:
    """Reports on each window of inputs, and tests them for drift. Threads may share one.

    If the calibration rows and the inputs are independent draws from one distribution, the alarm is
    ever raised with probability at most `false_alarm_rate`. Half of that covers the draw of the
    calibration rows (see `ladders`), and half the stream (see `bets`).
    """

    def __init__(
        self, guard: Guard, *, window: int = WINDOW, false_alarm_rate: float = FALSE_ALARM_RATE
    ) -> None:
        if not isinstance(window, int | np.integer) or window < 1:
            raise LayerproofError(f"a window is a number of inputs, from 1; not {window!r}")
        if (
            not isinstance(false_alarm_rate, float | np.floating)
            or not 1e-9 <= false_alarm_rate < 1
        ):
            raise LayerproofError(
                f"the false-alarm rate must be from 1e-9 to below 1, not {false_alarm_rate!r}"
            )
        self._guard, self._window, self._rate = guard, int(window), float(false_alarm_rate)
        self._ladders = Ladders(_reference(guard), guard._judge, guard.summary, self._rate / 2)
        self.notes = _notes(self._ladders)
        """What weakens this test."""
        self._bets, self._lock = Bets(self._ladders.ladders, self._rate / 2), threading.RLock()
        self._backlog = Backlog()
        self._rows = self._start = 0
        self._alarm_at: int | None = None
        nothing = guard._judge.nothing()
        self._form, self._nothing = _form(nothing), _outcomes(nothing)
        self._parts = [self._nothing]
        """The readable rows of the open window."""
        for note in self.notes:
            logger.warning(note)

    @classmethod
    def load(cls, path: str | os.PathLike[str], guard: Guard, *, window: int = WINDOW) -> Self:
        """Carry on a saved test, at its own false-alarm rate."""
        saved = Saved(path, guard._record.fingerprint, digest(_reference(guard)))
        monitor = cls(guard, window=window, false_alarm_rate=saved.checkpoint.false_alarm_rate)
        saved.restore(monitor._bets)
        monitor._rows = monitor._start = saved.checkpoint.rows
        monitor._alarm_at = saved.checkpoint.alarm_at
        return monitor

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the test, atomically. The open window's figures are left out: `flush` gets them."""
        with self._lock:
            self._catch_up()
            Checkpoint(
                fingerprint=self._guard._record.fingerprint,
                reference=digest(_reference(self._guard)),
                false_alarm_rate=self._rate,
                rows=self._rows,
                settled=self._bets.settled,
                alarm_at=self._alarm_at,
                cause=self._bets.cause,
            ).save(path, self._bets)

    @property
    def false_alarm_rate(self) -> float:
        return self._rate

    @property
    def rows(self) -> int:
        """How many inputs it has seen, in this run and earlier ones."""
        with self._lock:
            return self._rows + self._backlog.rows

    @property
    def drift(self) -> bool:
        """Whether the alarm has been raised. It stays so."""
        return self._alarm_at is not None

    @property
    def alarm_at(self) -> int | None:
        """How many inputs it had seen by then."""
        return self._alarm_at

    @property
    def cause(self) -> str | None:
        """The change with the most evidence at that time."""
        return self._bets.cause

    def update(self, batch: Any) -> list[Window]:
        """Take the guard's `Verdict` on a batch, or the inputs. Return the windows that it ends."""
        verdict = batch if isinstance(batch, Verdict) else self._guard(batch)
        if _form(verdict) != self._form:
            raise LayerproofError("this verdict is another guard's; give each guard a monitor")
        with self._lock:
            if len(verdict.prediction):
                self._backlog.hold(verdict)
            return self._catch_up() if self._backlog.rows >= min(self._bets.due, self._room) else []

    def unreadable(self, count: int = 1) -> list[Window]:
        """Take inputs that never reached the guard, such as images that could not be decoded."""
        if not isinstance(count, int | np.integer) or count < 0:
            raise LayerproofError(f"the count must be a number of inputs, not {count!r}")
        return self._take(self._nothing, np.zeros(count, bool))

    def read(
        self, *data: Any, in_order: bool = False, **reading: Unpack[Reading]
    ) -> Iterator[Window]:
        """Run the guard over whole data sets, and yield each window as it ends.

        Their rows are tested together, after the last, so that they may be sorted in any way.
        With `in_order` they are tested as they come, like a live stream.
        """
        batches = (batch for one in data for batch in self._batches(one, reading))
        if in_order:
            for rows, readable in batches:
                yield from self._take(rows, readable)
            return
        counts, following = np.zeros_like(self._bets.pending), next(batches, None)
        while following is not None:
            (rows, readable), following = following, next(batches, None)
            counts += tally(self._ladders.events(rows, readable))
            last = counts if following is None else None
            yield from self._take(rows, readable, in_order=False, closing=last)

    def flush(self) -> list[Window]:
        """End the open window early, if it has any inputs. The test is not affected."""
        with self._lock:
            self._catch_up()
            return [self._close()] if self._rows > self._start else []

    @property
    def _room(self) -> int:
        return self._start + self._window - self._rows

    def _catch_up(self) -> list[Window]:
        """Between two calls the backlog is too short to end a step or a window."""
        if not self._backlog.rows:
            return []
        rows = _outcomes(self._backlog.release())
        return self._take(rows, np.ones(len(rows.label), bool))

    def _batches(self, data: Any, reading: Reading) -> Iterator[tuple[Outcomes, NDArray[np.bool_]]]:
        for batch, verdict in self._guard._judged(self._guard._open(data, **reading)):
            readable = np.ones(len(batch.ids), bool)
            readable[list(batch.faults)] = False
            yield _outcomes(verdict), readable

    def _take(
        self,
        rows: Outcomes,
        readable: NDArray[np.bool_],
        in_order: bool = True,
        closing: NDArray[np.int64] | None = None,
    ) -> list[Window]:
        """`rows` are the readable ones. `closing` is the tally of a data set that they end."""
        windows, done, used = [], 0, 0
        with self._lock:
            self._catch_up()
            while done < len(readable):
                piece = readable[done : done + min(self._room, MAX_PIECE)]
                places = np.arange(used, used + np.count_nonzero(piece))
                part = rows if len(piece) == len(readable) else rows[places]
                done, used, took = done + len(piece), used + len(places), None
                if in_order:
                    took = self._bets.follow(self._ladders.events(part, piece))
                elif closing is not None and done == len(readable) and self._bets.leap(closing):
                    took = len(piece)
                if took is not None:
                    self._alarm_at = self._rows + took
                    logger.warning("Drift after %d inputs: %s.", self._alarm_at, self.cause)
                self._parts.append(part)
                self._rows += len(piece)
                if not self._room:
                    windows.append(self._close())
        return windows

    def _close(self) -> Window:
        rows = Outcomes.joined(self._parts)
        figures = suitability(rows, self._rows - self._start - len(rows.label), self._guard._state)
        start, self._start, self._parts = self._start, self._rows, [self._nothing]
        return Window(
            **dict(figures),
            start=start,
            drift=self.drift,
            evidence=self._bets.evidence,
            alarm_at=self._alarm_at,
            cause=self.cause,
        )


def _reference(guard: Guard) -> Reference:
    if not isinstance(guard, Guard):
        raise LayerproofError(f"a monitor needs a Guard, not a {type(guard).__name__}")
    if guard._state.reference is None:
        raise LayerproofError(
            "this guard holds no calibration results to compare inputs with; "
            "run `layerproof guard calibrate` (or guard.calibrate) on held-out rows first"
        )
    return guard._state.reference


def _notes(ladders: Ladders) -> tuple[str, ...]:
    share = ladders.missing / ladders.rows
    found = f"{share:.0%} of the calibration rows were left out as repeats"
    remedy = (
        "If equal rows occur by chance, run `layerproof guard calibrate` with --allow-repeats; "
        "otherwise, on fresh rows."
    )
    if share > MAX_REPEATS:
        raise LayerproofError(f"{found}, so the rest cannot show drift. {remedy}")
    return (f"{found}, which hides drift of about that size. {remedy}",) * (share > NOTABLE_REPEATS)


def _outcomes(verdict: Verdict) -> Outcomes:
    return Outcomes.of([(verdict, verdict.prediction)])


def _form(verdict: Verdict) -> tuple[object, ...]:
    """What the test needs to be as at calibration."""
    limits = [(reason, float(limit)) for reason, (_, limit) in verdict._levels.items()]
    return verdict.layers, verdict.logits.shape[1], limits
