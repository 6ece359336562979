"""Says which failed requests are sent again, and when."""

import math
import time
from typing import Any, Self

from urllib3 import BaseHTTPResponse, Retry
from urllib3.exceptions import InvalidHeader, MaxRetryError

BUSY_STATUSES = (429, 500, 502, 503, 504)
RETRIES = 4
BACKOFF_SECONDS = 0.25  # The waits are then 0, 0.5, 1 and 2 s, and each up to this much more.


class RetryWithin(Retry):
    """urllib3's policy, which gives up at once if the next try would come after a deadline."""

    deadline = math.inf  # By the monotonic clock.

    @classmethod
    def seconds(cls, seconds: float) -> Self:
        """Retries a busy server and a dropped connection, but not a server that is unreachable."""
        retry = cls(
            total=RETRIES,
            connect=0,
            read=1,
            other=0,
            allowed_methods=["POST"],  # A query changes nothing.
            status_forcelist=BUSY_STATUSES,
            backoff_factor=BACKOFF_SECONDS,
            backoff_jitter=BACKOFF_SECONDS,
            raise_on_status=False,
        )
        retry.deadline = time.monotonic() + seconds
        return retry

    def increment(self, *arguments: Any, **options: Any) -> Self:
        retry = super().increment(*arguments, **options)
        retry.deadline = self.deadline
        response = options.get("response")
        wait = (response and self.get_retry_after(response)) or retry.get_backoff_time()
        if time.monotonic() + wait >= self.deadline:
            raise options.get("error") or MaxRetryError(options["_pool"], "")
        return retry

    def get_retry_after(self, response: BaseHTTPResponse) -> float | None:
        try:
            return super().get_retry_after(response)
        except InvalidHeader:
            return None
