"""Runs a command, and prints its exit code, seconds, CPU seconds and peak resident bytes.

The command's output goes to stderr. A child's peak starts at its parent's size, so the parent must
be as small as this script.
"""

import os
import sys
import time

if __name__ == "__main__":
    start = time.perf_counter()
    pid = os.posix_spawnp(
        sys.argv[1], sys.argv[1:], os.environ, file_actions=[(os.POSIX_SPAWN_DUP2, 2, 1)]
    )
    _, status, usage = os.wait4(pid, 0)
    seconds = time.perf_counter() - start
    print(
        os.waitstatus_to_exitcode(status),
        seconds,
        usage.ru_utime + usage.ru_stime,
        usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024),
    )
