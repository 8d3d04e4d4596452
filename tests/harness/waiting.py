"""Waiting for a condition, where a sleep would be either slow or flaky."""

import time

# Only a failing test waits this long, so it is sized for a sanitizer build on a busy machine.
PATIENCE_SECS = 15


def wait_until(condition, what, timeout=PATIENCE_SECS):
    """Polls `condition` and returns its first true value.

    `what` completes "timed out waiting for ...". If callable, it is called at the time of failure.
    """
    deadline = time.monotonic() + timeout
    pause = 0.0005
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise AssertionError(f"timed out waiting for {what() if callable(what) else what}")
        time.sleep(pause)
        pause = min(pause * 2, 0.02)
    return value
