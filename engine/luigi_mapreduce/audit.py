"""Python's audit events, through one hook. Each hook slows every event of the process, and cannot be taken away."""

import sys
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

listeners: defaultdict[str, list[Callable[..., None]]] = defaultdict(list)
"""For each event, what is called with its arguments."""


@contextmanager
def listening(more: Mapping[str, Callable[..., None]]) -> Iterator[None]:
    """Add listeners for a while."""
    for event, listener in more.items():
        listeners[event] = [
            *listeners[event],
            listener,
        ]  # A new list, since another thread may be going through it.
    try:
        yield
    finally:
        for event, listener in more.items():
            listeners[event] = [each for each in listeners[event] if each is not listener]


def hear(event: str, arguments: tuple[Any, ...]) -> None:
    """Tell the listeners of an event."""
    if event in listeners:
        for listener in listeners[event]:
            listener(*arguments)


sys.addaudithook(hear)
