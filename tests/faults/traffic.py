"""Writers that keep a stream busy through a fault, and the check that every test of a fault ends in."""

import itertools
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from processes import eventually, refusal

SETTINGS = {"dim": 2, "size": 20, "method": "uniform"}


class Traffic:
    """Within `with`, writers send each batch with its key until it is acknowledged."""

    def __init__(self, stream, sizes=(1, 50, 3000), writers=3):
        self.stream, self._sizes, self._writers = stream, sizes, writers
        self.acknowledged, self.refusals = [], []
        self._done = threading.Event()

    def __enter__(self):
        self._pool = ThreadPoolExecutor(self._writers)
        self._running = [self._pool.submit(self._write, seed) for seed in range(self._writers)]
        try:
            self.goes_on()
        except BaseException:
            self._done.set()
            raise
        return self

    def __exit__(self, failure, *_):
        try:
            if not failure:
                self.goes_on()
        finally:
            self._done.set()
            self._pool.shutdown()
        if not failure:
            for writer in self._running:
                writer.result()
            assert_exactly_once(self.stream, self.acknowledged)

    def goes_on(self):
        """Waits for several more batches to be acknowledged."""
        wanted = len(self.acknowledged) + 3 * self._writers
        self._until(lambda: len(self.acknowledged) >= wanted)

    def is_refused(self):
        """Waits for a writer to get a 503, and gives its detail."""
        seen = len(self.refusals)
        self._until(lambda: len(self.refusals) > seen)
        return self.refusals[-1]

    def _until(self, condition):
        eventually(lambda: condition() or any(each.done() and each.result() for each in self._running))

    def _write(self, seed):
        rng = np.random.default_rng(seed)
        for number in itertools.count():
            if self._done.wait(0.005):
                return
            rows = rng.normal(seed, 1, (rng.choice(self._sizes), 2))
            receipt = eventually(lambda: self._attempt(rows, f"{seed}-{number}"))  # noqa: B023
            self.acknowledged.append((receipt, rows))

    def _attempt(self, rows, key):
        response = self.stream.post(rows, key=key)
        if response.is_success:
            return response.json()
        self.refusals.append(refusal(response, 503))
        return None


def assert_exactly_once(stream, acknowledged):
    """The stream holds these (receipt, rows) and nothing else, each where its receipt says."""
    ordered = sorted(acknowledged, key=lambda each: each[0]["version"])
    ends = np.cumsum([len(rows) for _, rows in ordered]).tolist()
    assert [(receipt["version"], receipt["count"]) for receipt, _ in ordered] == list(enumerate(ends, 1))
    sent = np.concatenate([rows for _, rows in ordered])
    summary, coreset = stream.get("/summary"), stream.get("/coreset")
    assert (summary["version"], summary["count"]) == (len(ordered), len(sent))
    np.testing.assert_allclose(summary["mean"], sent.mean(0), rtol=0, atol=1e-10)
    assert coreset["points"] == sent[coreset["indices"]].tolist()
