"""Keeps the time for timeouts and retries."""

import time

from .errors import ConnectionLostError, DaemonAbsentError, TimedOutError

_FIRST_DELAY_SECONDS = 0.05
_LONGEST_DELAY_SECONDS = 2.0
# A connection that lasted this long ended the previous outage, even if a quiet command sent nothing over it.
_STABLE_SECONDS = 5.0


class Deadline:
    """The end of a `timeout`. With None, it never comes."""

    def __init__(self, seconds: float | None) -> None:
        self._seconds = seconds
        self._end = None if seconds is None else time.monotonic() + seconds

    def remaining(self) -> float | None:
        """Gives the seconds that are left, and raises if there are none."""
        if self._end is None:
            return None
        if (left := self._end - time.monotonic()) > 0:
            return left
        raise self.error()

    def check(self) -> None:
        if self.has_passed():
            raise self.error()

    def expire(self) -> None:
        self._end = time.monotonic()

    def has_passed(self) -> bool:
        return self._end is not None and time.monotonic() >= self._end

    def error(self) -> TimedOutError:
        return TimedOutError(f"The call did not finish within {self._seconds} s.", "Give it a longer `timeout`.")


NEVER = Deadline(None)


class Backoff:
    """Spaces the attempts during one outage, and gives up when it has lasted too long."""

    def __init__(self, patience_seconds: float, *, is_resumable: bool = False) -> None:
        self._patience_seconds = patience_seconds
        # A call that starts over gains nothing from a connection that lasted, and would be retried for ever.
        self._is_resumable = is_resumable
        self.reset()

    def reset(self) -> None:
        self._outage: Deadline | None = None
        self._delay = _FIRST_DELAY_SECONDS
        self._attempted_at = time.monotonic()

    def delay_after(self, error: ConnectionLostError) -> float:
        """Gives the seconds to wait before the next attempt, or raises the error."""
        has_lasted = time.monotonic() - self._attempted_at > _STABLE_SECONDS
        if self._is_resumable and has_lasted and not isinstance(error, DaemonAbsentError):
            self.reset()
        # The first failure is always retried, so that the daemon is started even with no patience.
        if self._outage is None:
            self._outage = Deadline(self._patience_seconds)
        elif self._outage.has_passed():
            raise error
        delay, self._delay = self._delay, min(2 * self._delay, _LONGEST_DELAY_SECONDS)
        self._attempted_at = time.monotonic() + delay
        return delay
