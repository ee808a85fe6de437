"""A script for the namespace: it exits 0 if the cluster takes work, or else names what does not.

Its argument is the number of NodeManagers.
"""

import json
import socket
import sys
from http.client import HTTPConnection, HTTPException
from typing import Any

TIMEOUT_SECONDS = 10


def _get(port: int, path: str) -> Any:
    connection = HTTPConnection("127.0.0.1", port, timeout=TIMEOUT_SECONDS)
    connection.request("GET", path)
    return json.load(connection.getresponse())


def hdfs_takes_writes() -> bool:
    state = _get(9870, "/jmx?qry=Hadoop:service=NameNode,name=FSNamesystemState")["beans"][0]
    return bool(
        state["FSState"] == "Operational"
        and state["NumLiveDataNodes"]
        and state["CapacityRemaining"]
    )


def yarn_has_its_nodes() -> bool:
    metrics = _get(8088, "/jmx?qry=Hadoop:service=ResourceManager,name=ClusterMetrics")["beans"][0]
    return bool(metrics["NumActiveNMs"] >= int(sys.argv[1]))


def history_server_listens() -> bool:
    with socket.create_connection(("127.0.0.1", 10020), TIMEOUT_SECONDS):
        return True


CHECKS = {
    "HDFS": hdfs_takes_writes,
    "YARN": yarn_has_its_nodes,
    "the history server": history_server_listens,
}

if __name__ == "__main__":
    for service, check in CHECKS.items():
        try:
            ready = check()
        except (OSError, HTTPException, ValueError, LookupError):
            ready = False
        if not ready:
            sys.exit(f"{service} is not ready")
