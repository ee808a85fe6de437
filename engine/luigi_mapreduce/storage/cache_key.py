"""What a result is asked to be made from, and how that differs from last time."""

from collections.abc import Iterator

import msgspec


class CacheKey(msgspec.Struct, frozen=True):
    """All that a result is known to depend on before the job runs, by the name that a user knows it by."""

    code: dict[str, str]
    options: dict[str, str]
    inputs: dict[str, str]
    # The paths and patterns that gave the inputs.
    sources: list[str] = []

    def changes_since(self, earlier: "CacheKey") -> Iterator[str]:
        """Each difference, in words."""
        for now, then in ((self.inputs, earlier.inputs), (self.code, earlier.code)):
            for name in sorted(now.keys() | then.keys()):
                if now.get(name) != then.get(name):
                    yield f"{name} {'is new' if name not in then else 'is gone' if name not in now else 'changed'}"
        for name in sorted(self.options.keys() | earlier.options.keys()):
            new, old = self.options.get(name, ""), earlier.options.get(name, "")
            if new != old:
                yield f"--{name.replace('_', '-')} was {old or 'not set'}, and is {new or 'not set'}"
