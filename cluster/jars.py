"""Fetches Hadoop's jars with Maven."""

import shutil
import subprocess
from pathlib import Path
from xml.etree import ElementTree

from cluster.errors import ClusterError
from cluster.home import Home

POM = Path(__file__).with_name("pom.xml")
VERSION = ElementTree.parse(POM).findtext("{*}properties/{*}hadoop.version")
STREAMING = f"tools/lib/hadoop-streaming-{VERSION}.jar"
EXAMPLES = f"mapreduce/hadoop-mapreduce-examples-{VERSION}.jar"


def fetch(home: Home) -> None:
    if (home.share / STREAMING).exists():
        return
    if home.share.exists():
        raise ClusterError(f"{home.share} holds another Hadoop. Remove it, or pass another --home.")
    if not shutil.which("mvn"):
        raise ClusterError(
            "Maven is needed to fetch Hadoop, and `mvn` is not on PATH. Install Maven."
        )
    print(f"Fetching Hadoop {VERSION} with Maven (about 100 MB, once) ...", flush=True)
    # Renamed only when complete, so that an interrupted fetch starts again.
    draft = home.share.with_suffix(".partial")
    shutil.rmtree(draft, ignore_errors=True)
    libraries = draft / "common/lib"
    _run_maven(libraries, home.logs / "maven.log")
    for jar in (draft / STREAMING, draft / EXAMPLES):
        jar.parent.mkdir(parents=True)
        (libraries / jar.name).rename(jar)
    draft.rename(home.share)


def _run_maven(destination: Path, log: Path) -> None:
    goal = [
        "dependency:copy-dependencies",
        "-DincludeScope=runtime",
        f"-DoutputDirectory={destination}",
    ]
    with log.open("w") as output:
        maven = subprocess.run(
            ["mvn", "--batch-mode", *goal],
            cwd=POM.parent,
            stdout=output,
            stderr=output,
            check=False,
        )
    if maven.returncode:
        raise ClusterError(f"Maven could not fetch Hadoop. See {log}")
