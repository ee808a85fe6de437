"""The command line."""

import argparse
import sys
from pathlib import Path

from cluster import lifecycle, settings
from cluster.errors import ClusterError
from cluster.home import Home


def main() -> None:
    parser = argparse.ArgumentParser(
        prog="python3 -m cluster", description="A real Hadoop on this machine."
    )
    parser.add_argument("action", choices=["start", "stop", "status"])
    parser.add_argument(
        "--home", type=Path, default=".hadoop", metavar="DIR", help="its folder (default: .hadoop)"
    )
    kinds = parser.add_mutually_exclusive_group()
    for flag, profile, meaning in (
        ("--local-runner", settings.LOCAL_RUNNER, "set up Hadoop's local runner, with no daemons"),
        (
            "--strict",
            settings.STRICT,
            "start three NodeManagers and two queues, with a production cluster's settings",
        ),
    ):
        kinds.add_argument(flag, dest="profile", action="store_const", const=profile, help=meaning)
    arguments = parser.parse_args()
    home = Home(arguments.home)
    try:
        if arguments.action == "start":
            lifecycle.start(home, arguments.profile or settings.YARN)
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
