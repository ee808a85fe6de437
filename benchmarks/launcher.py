"""Runs a command, and prints its exit code, seconds, CPU seconds and peak resident bytes.

The command's output goes to stderr. A child's peak starts at its parent's size, so the parent must
be as small as this script.
"""

import contextlib
import ctypes
import os
import sys
import time

PR_SET_CHILD_SUBREAPER = 36


def main(words: list[str]) -> None:
    if sys.platform == "linux":
        # A process that outlives its parent then becomes our child, so that its usage is seen.
        ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1)
    start = time.perf_counter()
    to_stderr = (os.POSIX_SPAWN_DUP2, 2, 1)
    pid = os.posix_spawnp(words[0], words, os.environ, file_actions=[to_stderr])
    _, status, usage = os.wait4(pid, 0)
    seconds = time.perf_counter() - start
    usages = [usage]
    with contextlib.suppress(ChildProcessError):
        while True:
            usages.append(os.wait4(-1, 0)[2])
    cpu = sum(each.ru_utime + each.ru_stime for each in usages)
    peak = max(each.ru_maxrss for each in usages) * (1 if sys.platform == "darwin" else 1024)
    print(os.waitstatus_to_exitcode(status), seconds, cpu, peak)


if __name__ == "__main__":
    main(sys.argv[1:])
