"""The system calls that name a file or a peer, and the seccomp filter that stops only at those."""

import errno
import platform
import struct
from typing import NamedTuple


class Operand(NamedTuple):
    """What a call does to one path, and which of its arguments say so."""

    action: str
    folder: int | None
    path: int
    flags: int | None = None


class Call(NamedTuple):
    """A system call: its number on x86-64 and on aarch64, and the paths that it names."""

    x86_64: int
    aarch64: int | None
    operands: tuple[Operand, ...]


def _call(x86_64: int, aarch64: int | None, *operands: tuple[object, ...]) -> Call:
    return Call(x86_64, aarch64, tuple(Operand(*each) for each in operands))  # type: ignore[arg-type]


CALLS = {
    "open": _call(2, None, ("open", None, 0, 1)),
    "openat": _call(257, 56, ("open", 0, 1, 2)),
    "openat2": _call(437, 437, ("open by struct", 0, 1, 2)),
    "execve": _call(59, 221, ("run", None, 0, 1)),
    "execveat": _call(322, 281, ("run", 0, 1, 2)),
    "stat": _call(4, None, ("ask", None, 0)),
    "lstat": _call(6, None, ("ask", None, 0)),
    "newfstatat": _call(262, 79, ("ask", 0, 1)),
    "statx": _call(332, 291, ("ask", 0, 1)),
    "access": _call(21, None, ("ask", None, 0)),
    "faccessat": _call(269, 48, ("ask", 0, 1)),
    "faccessat2": _call(439, 439, ("ask", 0, 1)),
    "chdir": _call(80, 49, ("ask", None, 0)),
    "readlink": _call(89, None, ("read link", None, 0)),
    "readlinkat": _call(267, 78, ("read link", 0, 1)),
    "creat": _call(85, None, ("replace", None, 0)),
    "truncate": _call(76, 45, ("replace", None, 0)),
    "mkdir": _call(83, None, ("make folder", None, 0)),
    "mkdirat": _call(258, 34, ("make folder", 0, 1)),
    "unlink": _call(87, None, ("remove", None, 0)),
    "unlinkat": _call(263, 35, ("remove", 0, 1)),
    "rmdir": _call(84, None, ("remove", None, 0)),
    "rename": _call(82, None, ("move away", None, 0), ("replace", None, 1)),
    "renameat": _call(264, 38, ("move away", 0, 1), ("replace", 2, 3)),
    "renameat2": _call(316, 276, ("move away", 0, 1), ("replace", 2, 3)),
    "link": _call(86, None, ("open", None, 0), ("replace", None, 1)),
    "linkat": _call(265, 37, ("open", 0, 1), ("replace", 2, 3)),
    "symlink": _call(88, None, ("link to", None, 0), ("link", None, 1)),
    "symlinkat": _call(266, 36, ("link to", None, 0), ("link", 1, 2)),
    "connect": _call(42, 203, ("connect", None, 1)),
    "sendto": _call(44, 206, ("connect", None, 4)),
}
IO_URING_SETUP = 425
MACHINE = platform.machine()
ARCHITECTURE = {"x86_64": 0xC000003E, "aarch64": 0xC00000B7}.get(MACHINE)
"""How seccomp names this machine's calling convention, if it is one that we know."""

NUMBERS: dict[str, int] = {
    name: number for name, call in CALLS.items() if (number := getattr(call, MACHINE, None))
}
OPERANDS = {number: CALLS[name].operands for name, number in NUMBERS.items()}
ACCESS_NUMBERS = {number for name, number in NUMBERS.items() if "access" in name}
"""The calls behind `os.access`, by which a process speaks to its tracer."""

# Classic BPF instructions, and the offsets in `struct seccomp_data`.
LOAD, IF_EQUAL, IF_ANY_BIT, RETURN = 0x20, 0x15, 0x45, 0x06
NUMBER_AT, ARCHITECTURE_AT, ARGUMENTS_AT = 0, 4, 16
ALLOW, TRACE, FAIL = 0x7FFF0000, 0x7FF00000, 0x00050000
AT_EMPTY_PATH = 0x1000
OWN_FILE = 1 << 30
"""A flag of `open` that the filter lets pass. It means nothing to Linux, which ignores it."""

Instruction = tuple[int, int, int, int]


def seccomp_program() -> bytes:
    """Return the filter as a BPF program."""
    assert ARCHITECTURE
    steps: list[Instruction] = [
        # A 32-bit program numbers its calls otherwise, so the tracer must hear of it.
        (LOAD, 0, 0, ARCHITECTURE_AT),
        (IF_EQUAL, 1, 0, ARCHITECTURE),
        (RETURN, 0, 0, TRACE),
        (LOAD, 0, 0, NUMBER_AT),
        # io_uring opens files with no call. Programs do without it where the kernel has none.
        (IF_EQUAL, 0, 1, IO_URING_SETUP),
        (RETURN, 0, 0, FAIL | errno.ENOSYS),
        # An fstat in disguise names nothing new, and nor does sending on a connected socket.
        *_by_argument("newfstatat", 3, AT_EMPTY_PATH, if_set=ALLOW, otherwise=TRACE),
        *_by_argument("statx", 2, AT_EMPTY_PATH, if_set=ALLOW, otherwise=TRACE),
        *_by_argument("sendto", 5, 0xFFFFFFFF, if_set=TRACE, otherwise=ALLOW),
        *_by_argument("openat", 2, OWN_FILE, if_set=ALLOW, otherwise=TRACE),
    ]
    if "open" in NUMBERS:  # musl uses it where there is one.
        steps += _by_argument("open", 1, OWN_FILE, if_set=ALLOW, otherwise=TRACE)
    for position, number in enumerate(OPERANDS):
        steps.append((IF_EQUAL, len(OPERANDS) - position, 0, number))
    steps += [(RETURN, 0, 0, ALLOW), (RETURN, 0, 0, TRACE)]
    return b"".join(struct.pack("HBBI", *step) for step in steps)


def _by_argument(
    name: str, argument: int, bits: int, if_set: int, otherwise: int
) -> list[Instruction]:
    return [
        (IF_EQUAL, 0, 4, NUMBERS[name]),
        (LOAD, 0, 0, ARGUMENTS_AT + 8 * argument),
        (IF_ANY_BIT, 0, 1, bits),
        (RETURN, 0, 0, if_set),
        (RETURN, 0, 0, otherwise),
    ]
