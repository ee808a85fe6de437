"""The command line."""

import argparse
import sys
from pathlib import Path

from cluster import lifecycle
from cluster.errors import ClusterError
from cluster.home import Home


def main() -> None:
    parser = argparse.ArgumentParser(prog="python3 -m cluster", description="A real Hadoop on this machine.")
    parser.add_argument("action", choices=["start", "stop", "status"])
    parser.add_argument("--home", type=Path, default=".hadoop", metavar="DIR", help="its folder (default: .hadoop)")
    parser.add_argument("--local-runner", action="store_true", help="set up Hadoop's local runner, with no daemons")
    arguments = parser.parse_args()
    home = Home(arguments.home)
    try:
        if arguments.action == "start":
            lifecycle.start(home, local_runner=arguments.local_runner)
        elif arguments.action == "stop":
            lifecycle.stop(home)
        else:
            lifecycle.status(home)
    except (ClusterError, OSError) as error:
        sys.exit(str(error))
    except KeyboardInterrupt:
        sys.exit(130)


if __name__ == "__main__":
    main()
