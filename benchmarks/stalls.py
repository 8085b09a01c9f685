"""Finds the longest turn of the event loop, and the functions in which it was spent.

Unlike a pause at a client, these figures hold on a busy machine.
"""

import asyncio
import collections
import signal
import time

GOAL_MS = 50
_TICK = 0.002
_SAMPLE_INTERVAL = 0.005


class Stalls:
    """`take` gives the longest stall since its last call, in two measures.

    `ms` is the CPU time of the loop's thread. `held_ms` also counts a wait for another thread that
    holds the GIL: it is the turn's wall time, but at most the CPU time of all threads.
    """

    def __init__(self):
        self._longest = {"ms": 0, "held_ms": 0, "where": ""}
        self._samples = collections.Counter()
        self._sampled_at, self._ticked_at = time.thread_time(), _clocks()

    def start(self):
        signal.signal(signal.SIGPROF, self._sample)
        signal.setitimer(signal.ITIMER_PROF, _SAMPLE_INTERVAL, _SAMPLE_INTERVAL)
        self._tick()

    def take(self):
        self._measure()
        longest, self._longest = self._longest, {"ms": 0, "held_ms": 0, "where": ""}
        return longest

    def _tick(self):
        self._measure()
        asyncio.get_running_loop().call_later(_TICK, self._tick)

    def _measure(self):
        before, self._ticked_at = self._ticked_at, _clocks()
        own, process, wall = ((b - a) * 1e3 for a, b in zip(before, self._ticked_at, strict=True))
        self._longest["held_ms"] = max(self._longest["held_ms"], min(process, wall))
        if own > self._longest["ms"]:
            top = self._samples.most_common(3)
            where = ", ".join(f"{name} {seconds * 1e3:.0f}" for name, seconds in top)
            self._longest |= {"ms": own, "where": where}
        self._samples.clear()

    def _sample(self, _, frame):
        """Credit the time since the last sample to the innermost of manywire's functions."""
        now = time.thread_time()
        while frame and not _is_of_interest(frame.f_globals.get("__name__", "")):
            frame = frame.f_back
        module = frame.f_globals["__name__"].removeprefix("manywire.") if frame else "other"
        name = f"{module}:{frame.f_code.co_name if frame else ''}"
        # A new counter, since this may interrupt a reader of the old one.
        self._samples = self._samples + collections.Counter({name: now - self._sampled_at})
        self._sampled_at = now


def _clocks():
    return time.thread_time(), time.process_time(), time.perf_counter()


def _is_of_interest(module):
    return module.startswith("manywire.") and not module.endswith((".codec", ".records"))
