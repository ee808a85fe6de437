"""Finds a Java that can run Hadoop, and builds its command line."""

import os
import re
import subprocess
from pathlib import Path

from cluster.errors import ClusterError
from cluster.home import Home

# Hadoop 3.4 calls Subject.getSubject, which throws from Java 23 on.
SUPPORTED_VERSIONS = range(11, 23)


def find_home() -> Path:
    java = Path(os.environ["JAVA_HOME"], "bin/java") if os.environ.get("JAVA_HOME") else "java"
    try:
        # Ask Java itself: what is on PATH may be a shim, or the stub that macOS ships.
        report = subprocess.run(
            [java, "-XshowSettings:properties", "-version"], capture_output=True, check=True
        )
    except (OSError, subprocess.CalledProcessError):
        raise ClusterError(
            f"Hadoop needs Java, and `{java}` does not run. Install Java 17 or set JAVA_HOME."
        ) from None
    properties = dict(re.findall(r"(\S+) = (.*)", os.fsdecode(report.stderr)))
    version = properties["java.specification.version"]
    if int(version.removeprefix("1.")) not in SUPPORTED_VERSIONS:
        raise ClusterError(
            f"Hadoop does not run here on Java {version}. Install Java 17 and set JAVA_HOME to it."
        )
    return Path(properties["java.home"])


def command(java_home: Path, home: Home) -> list[str]:
    """What every Hadoop program starts with, up to its classpath."""
    return [
        str(java_home / "bin/java"),
        "--add-opens=java.base/java.lang=ALL-UNNAMED",
        "-XX:+UseSerialGC",
        "-XX:-UsePerfData",
        "-Djava.net.preferIPv4Stack=true",
        f"-Dhadoop.home.dir={home.root}",
        f"-Dhadoop.log.dir={home.logs}",
    ]
