"""Hadoop's settings, by file. `{data}`, `{logs}` and `{classpath}` stand for places in the home."""

from cluster.processes import MARK_VARIABLE

Settings = dict[str, dict[str, str | float]]

_QUICK_CLIENT: dict[str, str | float] = {
    "mapreduce.client.completion.pollinterval": 100,
    "mapreduce.client.progressmonitor.pollinterval": 100,
}

LOCAL_RUNNER: Settings = {
    "core-site.xml": {"fs.defaultFS": "file:///", "hadoop.tmp.dir": "{data}"},
    "mapred-site.xml": {
        "mapreduce.framework.name": "local",
        # The default is one folder in /tmp for all users.
        "mapreduce.jobtracker.staging.root.dir": "{data}/staging",
        **_QUICK_CLIENT,
    },
}

# Fixed ports never clash, since each cluster has a network of its own.
YARN: Settings = {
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
        "yarn.nodemanager.log-dirs": "{logs}/containers",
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

LOG4J = """\
log4j.rootLogger=INFO,console
log4j.appender.console=org.apache.log4j.ConsoleAppender
log4j.appender.console.target=System.err
log4j.appender.console.layout=org.apache.log4j.PatternLayout
log4j.appender.console.layout.ConversionPattern=%d{ISO8601} %p %c{2}: %m%n
# The jars come without the native library, and every command would say so.
log4j.logger.org.apache.hadoop.util.NativeCodeLoader=ERROR
"""
