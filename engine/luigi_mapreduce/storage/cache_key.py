"""What a result is asked to be made from, and how that differs from last time."""

import os
from collections.abc import Iterator
from pathlib import PurePath

import msgspec
from msgspec.structs import replace


class CacheKey(msgspec.Struct, frozen=True):
    """All that a result is known to depend on before the job runs, by names that a user knows."""

    code: dict[str, str]
    options: dict[str, str]
    inputs: dict[str, str]
    """The version of each input file and side file."""
    sources: list[str] = []
    """The paths and patterns that gave the inputs."""
    side_files: list[str] = []

    def changes_since(self, earlier: "CacheKey") -> Iterator[str]:
        """Yield each difference, in words."""
        yield from differences(self.inputs, earlier.inputs)
        yield from differences(self.code, earlier.code)
        for name in sorted(self.options.keys() | earlier.options.keys()):
            new = self.options.get(name) or "not set"
            old = earlier.options.get(name) or "not set"
            if new != old:
                yield f"--{name.replace('_', '-')} was {old}, and is {new}"

    def lost_since(self, earlier: "CacheKey") -> list[str]:
        """Return the input files that are gone."""
        return sorted(earlier.inputs.keys() - self.inputs.keys() - set(earlier.side_files))

    def renamed(self, names: dict[str, str]) -> "CacheKey":
        """Return the key with other names for some of its paths."""
        return replace(
            self,
            inputs={names.get(name, name): version for name, version in self.inputs.items()},
            sources=[names.get(name, name) for name in self.sources],
            side_files=[names.get(name, name) for name in self.side_files],
        )


def differences(now: dict[str, str], earlier: dict[str, str]) -> Iterator[str]:
    """Yield how some versions differ from earlier ones.

    >>> list(differences({"a": "1", "b": "2"}, {"b": "1", "c": "1"}))
    ['a is new', 'b changed', 'c is gone']
    """
    for name in sorted(now.keys() | earlier.keys()):
        if name not in earlier:
            yield f"{name} is new"
        elif name not in now:
            yield f"{name} is gone"
        elif now[name] != earlier[name]:
            yield f"{name} changed"


def moved_along(names: list[str], old_folder: str, new_folder: str) -> dict[str, str]:
    """Return the new name of each path that would have moved together with a folder.

    >>> moved_along(["/a/in/x", "/data/y", "s3://b/z"], "/a/out", "/b/c/out")
    {'/a/in/x': '/b/c/in/x'}
    """
    old, new = PurePath(old_folder), PurePath(new_folder)
    if old == new or not old_folder:
        return {}
    while old.name and old.name == new.name:
        old, new = old.parent, new.parent
    prefix = os.path.join(old, "")
    inside = (name for name in names if name.startswith(prefix))
    return {name: os.path.join(new, name.removeprefix(prefix)) for name in inside}
