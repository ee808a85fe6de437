"""How a process shares out its memory."""

from dataclasses import dataclass

KB, MB, GB = 1 << 10, 1 << 20, 1 << 30


@dataclass(frozen=True)
class Budget:
    """Each share is small because Polars needs several times a frame's size to group or sort it."""

    memory: int = GB
    spill_folder: str | None = None

    @property
    def block(self) -> int:
        """Bytes of input mapped at once."""
        return self.memory // 32

    @property
    def sort(self) -> int:
        """Bytes of frames sorted at once; more are spilled."""
        return self.memory // 7

    @property
    def mapped(self) -> int:
        """Bytes of frames that a frame job's mapper makes at once."""
        return self.memory // 6

    @property
    def uncombined(self) -> int:
        """Bytes of pairs that wait for the combiner. A small budget has little room for them."""
        return max(self.groups, (self.memory - 192 * MB) // 5)

    @property
    def groups(self) -> int:
        """Bytes of sorted frames that are reduced at once."""
        return self.memory // 32

    @property
    def hashed(self) -> int:
        """Bytes of frames that are grouped by hash, with no sort."""
        return self.memory // 16

    @property
    def hot_key(self) -> int:
        """Bytes of one key's values that a frame job's reducer can hold, and copy twice."""
        return self.memory // 5

    @property
    def frame(self) -> int:
        """Bytes in a stored frame. A merge holds up to two for each of its inputs."""
        return self.memory // 1024

    @property
    def objects(self) -> int:
        """Bytes of Python objects that a record job holds, or of a one-pass sum's table."""
        return self.memory // 3

    @property
    def packed(self) -> int:
        """Bytes of a record job's packed pairs that are grouped at once."""
        return self.memory // 10

    @property
    def run(self) -> int:
        """Bytes of one key's packed values that travel together."""
        return max(1, self.memory // 4096)
