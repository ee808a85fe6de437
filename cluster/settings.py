"""Hadoop's settings, by file. `{data}`, `{logs}` and `{classpath}` stand for places in the home."""

from typing import NamedTuple

from cluster.processes import MARK_VARIABLE

Properties = dict[str, str | float]
Settings = dict[str, Properties]


class Profile(NamedTuple):
    """One kind of Hadoop that a home can hold."""

    settings: Settings
    node_managers: int
    client_log_level: str = "INFO"


_QUICK_CLIENT: Properties = {
    "mapreduce.client.completion.pollinterval": 100,
    "mapreduce.client.progressmonitor.pollinterval": 100,
}

_LOCAL_RUNNER: Settings = {
    "core-site.xml": {"fs.defaultFS": "file:///", "hadoop.tmp.dir": "{data}"},
    "mapred-site.xml": {
        "mapreduce.framework.name": "local",
        # The default is one folder in /tmp for all users.
        "mapreduce.jobtracker.staging.root.dir": "{data}/staging",
        **_QUICK_CLIENT,
    },
}

# Fixed ports never clash, since each cluster has a network of its own.
_YARN: Settings = {
    "core-site.xml": {"fs.defaultFS": "hdfs://localhost:8020", "hadoop.tmp.dir": "{data}"},
    "hdfs-site.xml": {
        "dfs.replication": 1,
        "dfs.heartbeat.interval": 1,
        "dfs.namenode.safemode.extension": 0,
        # A block lost in a power cut would keep HDFS in safe mode for good.
        "dfs.datanode.synconclose": "true",
    },
    "yarn-site.xml": {
        "yarn.application.classpath": "{classpath}",
        "yarn.log-aggregation-enable": "true",
        "yarn.scheduler.minimum-allocation-mb": 256,
        "yarn.resourcemanager.hostname": "localhost",
        "yarn.resourcemanager.nodemanagers.heartbeat-interval-ms": 100,
        "yarn.resourcemanager.connect.retry-interval.ms": 1000,
        "yarn.resourcemanager.connect.max-wait.ms": 30000,
        # The default is one folder in /tmp for all users.
        "yarn.node-attribute.fs-store.root-dir": "file://{data}/node-attributes",
        "yarn.nodemanager.aux-services": "mapreduce_shuffle",
        "yarn.nodemanager.env-whitelist": f"JAVA_HOME,PATH,LANG,TZ,{MARK_VARIABLE}",
        # An application master and three tasks.
        "yarn.nodemanager.resource.memory-mb": 4096,
        "yarn.nodemanager.vmem-check-enabled": "false",
        "yarn.nodemanager.disk-health-checker.max-disk-utilization-per-disk-percentage": 99.5,
    },
    "capacity-scheduler.xml": {
        "yarn.scheduler.capacity.root.queues": "default",
        "yarn.scheduler.capacity.root.default.capacity": 100,
        "yarn.scheduler.capacity.maximum-am-resource-percent": 0.5,
    },
    "mapred-site.xml": {
        "mapreduce.framework.name": "yarn",
        "mapreduce.application.classpath": "{classpath}",
        "mapreduce.jvm.add-opens-as-default": "true",
        "mapreduce.jobhistory.address": "localhost:10020",
        "mapreduce.client.submit.file.replication": 1,
        # A reducer that started early would only take a mapper's place.
        "mapreduce.job.reduce.slowstart.completedmaps": 1.0,
        "yarn.app.mapreduce.am.resource.mb": 1024,
        "yarn.app.mapreduce.am.command-opts": "-Xmx768m -XX:+UseSerialGC -XX:TieredStopAtLevel=1",
        "yarn.app.mapreduce.am.scheduler.heartbeat.interval-ms": 100,
        **_QUICK_CLIENT,
    },
}

# What production clusters set, and a job that is only tried on a friendly one trips over.
_STRICT: Settings = {
    "core-site.xml": {"ipc.client.connect.max.retries": 2},
    "yarn-site.xml": {
        "yarn.nodemanager.vmem-check-enabled": "true",
        "yarn.nodemanager.resource-monitor.interval-ms": 500,
        # A task beside an application master.
        "yarn.nodemanager.resource.memory-mb": 2560,
        # The defaults take ten minutes to give up on a dead node.
        "yarn.nm.liveness-monitor.expiry-interval-ms": 10000,
        "yarn.client.nodemanager-connect.max-wait-ms": 2000,
        "yarn.client.nodemanager-connect.retry-interval-ms": 1000,
    },
    "capacity-scheduler.xml": {
        "yarn.scheduler.capacity.root.queues": "default,etl",
        "yarn.scheduler.capacity.root.default.capacity": 50,
        "yarn.scheduler.capacity.root.default.user-limit-factor": 2,
        "yarn.scheduler.capacity.root.etl.capacity": 50,
        "yarn.scheduler.capacity.root.etl.user-limit-factor": 2,
    },
    "mapred-site.xml": {
        "mapreduce.task.io.sort.mb": 409,
        "mapreduce.map.output.compress": "true",
        "mapreduce.output.fileoutputformat.compress": "true",
        "mapreduce.map.speculative": "true",
        "mapreduce.reduce.speculative": "true",
        "mapreduce.reduce.shuffle.connect.timeout": 5000,
        # With Java's own reserves, the application master would outgrow its virtual memory.
        "yarn.app.mapreduce.am.command-opts": "-Xmx384m -XX:+UseSerialGC -XX:TieredStopAtLevel=1 "
        "-XX:CompressedClassSpaceSize=64m -XX:ReservedCodeCacheSize=48m",
        "yarn.app.mapreduce.am.admin.user.env": "MALLOC_ARENA_MAX=2",
    },
}

FILES = tuple(_YARN)
LOCAL_RUNNER = Profile(_LOCAL_RUNNER, node_managers=0)
YARN = Profile(_YARN, node_managers=1)
STRICT = Profile(
    {file: _YARN[file] | _STRICT.get(file, {}) for file in FILES}, 3, client_log_level="WARN"
)


def of_node_manager(number: int) -> Properties:
    """What NodeManagers on one machine cannot share."""
    return {
        "yarn.nodemanager.local-dirs": f"{{data}}/node-{number}",
        "yarn.nodemanager.log-dirs": f"{{logs}}/containers-{number}",
        "yarn.nodemanager.localizer.address": f"localhost:{8040 + 10 * number}",
        "yarn.nodemanager.webapp.address": f"localhost:{8042 + 10 * number}",
        "mapreduce.shuffle.port": 13562 + number,
    }


LOG4J = """\
log4j.rootLogger=${hadoop.root.logger}
log4j.appender.console=org.apache.log4j.ConsoleAppender
log4j.appender.console.target=System.err
log4j.appender.console.layout=org.apache.log4j.PatternLayout
log4j.appender.console.layout.ConversionPattern=%d{ISO8601} %p %c{2}: %m%n
# The jars come without the native library, and every command would say so.
log4j.logger.org.apache.hadoop.util.NativeCodeLoader=ERROR
"""
