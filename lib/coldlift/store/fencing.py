"""Fencing tokens, with which Delta skips the writes of an attempt that a later one has superseded."""

import time
from datetime import timedelta
from typing import NamedTuple

TXN_APP_ID = "coldlift"  # Delta's `txnAppId`


class FencingScheme(NamedTuple):
    """Generates fencing tokens (Delta `txnVersion`) from an attempt's start time, in `tick_nanoseconds`."""

    tick_nanoseconds: int
    max_writes_per_attempt: int

    def compute_attempt_from_clock(self, elapsed: timedelta = timedelta()) -> int:
        """Return the number of an attempt that started `elapsed` ago."""
        return (time.time_ns() - elapsed // timedelta(microseconds=1) * 1000) // self.tick_nanoseconds

    def compute_next_attempt(self, latest_attempt: int) -> int:
        return max(latest_attempt + 1, self.compute_attempt_from_clock())

    def compute_token(self, attempt: int, write_index: int) -> int:
        return attempt * self.max_writes_per_attempt + write_index

    def get_attempt(self, fencing_token: int) -> int:
        return fencing_token // self.max_writes_per_attempt


RUN_FENCING, EVALUATION_FENCING = FencingScheme(10_000, 10_000), FencingScheme(1_000_000, 100_000)
