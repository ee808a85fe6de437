"""What `start`, `stop` and `status` do."""

import shlex
from pathlib import Path

from cluster import commands, configuration, daemons, jars, java, settings
from cluster.errors import ClusterError, NoNamespaceError
from cluster.home import Home
from cluster.processes import Record
from cluster.settings import Profile


def start(home: Home, profile: Profile) -> None:
    home.check_path()
    with home.locked():
        record = Record.load(home)
        if record and not daemons.missing(record):
            if len(daemons.node_managers(record)) != profile.node_managers:
                raise ClusterError(
                    f"Another kind of cluster is running in {home.root}. "
                    "Stop it, or pass another --home."
                )
            daemons.wait_until_ready(home, record)
        else:
            _set_up(home, profile)
    status(home)
    print(f'To use it:   export PATH={shlex.quote(str(home.bin))}:"$PATH"')
    if not home.local_runner_flag.exists():
        print(f"To stop it:  python3 -m cluster stop --home {shlex.quote(str(home.root))}")


def stop(home: Home) -> None:
    if not home.root.exists() or home.local_runner_flag.exists():
        print(f"Nothing to stop in {home.root}.")
        return
    with home.locked():
        daemons.stop(home)
    print(f"The cluster in {home.root} is stopped. HDFS keeps its files.")


def status(home: Home) -> None:
    """Raise unless the home is usable."""
    if home.local_runner_flag.exists():
        print(f"Hadoop {jars.VERSION} is ready in {home.root}: the local runner, with no daemons.")
        return
    record = Record.load(home)
    if not record or not record.members():
        raise ClusterError(f"The cluster in {home.root} is not running.")
    if gone := daemons.missing(record):
        raise ClusterError(
            f"The cluster in {home.root} is running without its {', '.join(gone)}. Start it again."
        )
    if reason := daemons.not_ready(record):
        raise ClusterError(f"The cluster in {home.root} is running, but {reason}.")
    print(
        f"Hadoop {jars.VERSION} is ready in {home.root}: "
        "HDFS and YARN, in a network namespace of their own."
    )


def _set_up(home: Home, profile: Profile) -> None:
    java_home = java.find_home()
    daemons.stop(home)  # Whatever a crash left.
    home.logs.mkdir(exist_ok=True)
    if profile.node_managers:
        try:
            _start_yarn(home, java_home, profile)
        except NoNamespaceError as reason:
            print(f"No network namespace can be made here ({reason}).")
            print(
                "Without one, HDFS and YARN would be open to other machines, "
                "so this sets up Hadoop's local runner."
            )
        else:
            return
    jars.fetch(home)
    configuration.write(home, settings.LOCAL_RUNNER)
    commands.write(home, java_home, local_runner=True)
    home.local_runner_flag.touch()


def _start_yarn(home: Home, java_home: Path, profile: Profile) -> None:
    record = daemons.make_namespace(home, java_home)
    try:
        jars.fetch(home)
        home.local_runner_flag.unlink(missing_ok=True)
        # The commands first: the local runner's would take YARN's settings outside the namespace.
        commands.write(home, java_home, local_runner=False)
        configuration.write(home, profile)
        print("Starting HDFS, YARN and the history server ...", flush=True)
        daemons.launch(home, java_home, record, profile.node_managers)
        daemons.wait_until_ready(home, record)
        daemons.make_user_folder(home)
    except BaseException:
        daemons.stop(home)
        raise
