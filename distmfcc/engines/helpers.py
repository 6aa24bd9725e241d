"""Lets one thread share pieces of work with whichever threads of a pool come free."""

import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from typing import Any, TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")

_ITEMS_PER_THREAD = 8  # in a round, whose results are all held until it ends


class Helpers:
    def __init__(self, submit: Callable[[Callable[[], None]], object], threads: int) -> None:
        """`submit` queues a call on the pool. The caller is one of the `threads`."""
        self._submit, self.threads = submit, threads

    def map(self, function: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
        """The results in order. An item is drawn only when a thread is ready for it.

        The caller works too, and waits only for items that are under way, so a pool whose threads
        all call this cannot lock up.
        """
        remaining = iter(items)
        while True:
            this_round = _Round(function, islice(remaining, self.threads * _ITEMS_PER_THREAD))
            for _ in range(self.threads - 1):
                self._submit(this_round.work)
            this_round.work()
            results = this_round.results()
            yield from results
            if len(results) < self.threads * _ITEMS_PER_THREAD:
                return

    def for_each(self, function: Callable[[Item], object], items: Iterable[Item]) -> None:
        deque(self.map(function, items), maxlen=0)


class _Round:
    def __init__(self, function: Callable[[Any], Any], items: Iterator[Any]) -> None:
        self._function, self._items = function, enumerate(items)
        self._drawing = threading.Lock()
        self._changed = threading.Condition()
        self._workers = 0
        self._results: dict[int, Any] = {}
        self._errors: list[Exception] = []

    def work(self) -> None:
        with self._changed:
            self._workers += 1
        try:
            while drawn := self._draw():
                self._results[drawn[0]] = self._function(drawn[1])
        except Exception as error:
            self._errors.append(error)
        finally:
            with self._changed:
                self._workers -= 1
                self._changed.notify_all()

    def results(self) -> list[Any]:
        with self._changed:
            self._changed.wait_for(lambda: self._workers == 0)
        if self._errors:
            raise self._errors[0]
        return [self._results.pop(number) for number in range(len(self._results))]

    def _draw(self) -> tuple[int, Any] | None:
        with self._drawing:
            return None if self._errors else next(self._items, None)
