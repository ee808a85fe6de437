"""Input from a web server, and the secrets that come with URLs and options."""

import http.server
import random
import threading
from pathlib import Path

import pytest
from harness import build, result, run, write

from luigi_mapreduce.redaction import redact_option
from luigi_mapreduce.storage import remote, web
from tasks import WordCount


class Handler(http.server.BaseHTTPRequestHandler):
    """Serves one text under every name, and ignores `Range`, as Python's own server does."""

    def log_message(self, *_):
        pass

    def do_HEAD(self):
        self.send_response(self.server.status)
        self.send_header("ETag", '"1"')
        self.send_header("Content-Length", str(len(self.server.text)))
        self.end_headers()

    def do_GET(self):
        self.server.downloads += 1
        self.do_HEAD()
        self.wfile.write(self.server.text)


@pytest.fixture
def site(monkeypatch):
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.status, server.text, server.downloads = 200, b"a\n", 0
        server.host = f"127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


def test_only_not_found_counts_as_gone(site, capsys):
    job = WordCount(input_path=f"http://{site.host}/a.txt", output_path="out")
    assert build(job)
    for site.status in (401, 403, 500, 503):
        assert not job.complete()
    assert not build(job) and "503" in capsys.readouterr().err
    for site.status in (404, 410):
        assert job.complete()
    site.shutdown()
    site.server_close()
    assert not job.complete() and result() == "a\t1\n"


def test_a_server_that_ignores_ranges_is_asked_once(site, tmp_path):
    site.text = random.Random(1).randbytes(100_000)
    url = f"http://{site.host}/a"
    web.keep_downloads_in(tmp_path)
    for start in range(0, 100_000, 9000):
        size = min(9000, 100_000 - start)
        assert remote.read(url, start, size, remote.stamp(url)) == site.text[start : start + size]
    assert site.downloads == 1


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("url", "s3a://AKIA:plum/plum@bucket/key"),
        ("url", "postgresql://amy:plum@plum@host:5432/shop"),
        ("url", "https://plum@host/a"),
        ("url", "simplecache::https://host/a?x=1&sas=plum"),
        ("url", "jdbc:mysql://host/shop?user=amy&password=plum"),
        ("dsn", "host=here password='plum plum'"),
        ("settings", '{"authToken": "plum"}'),
        ("DB_PASSWORD", "plum"),
    ],
)
def test_a_secret_is_known_by_its_place_or_its_name(name, value):
    assert "plum" not in redact_option(name, value)


@pytest.mark.parametrize("value", ["s3://bucket/a@b?c", "http://host:80/a@b", "a=1 keyword=2"])
def test_other_values_are_left_alone(value):
    assert redact_option("source", value) == value


JOBS = """
import luigi
from luigi_mapreduce import MapReduceTask

class Calls(MapReduceTask):
    api_key = luigi.Parameter()
    fails = luigi.BoolParameter()

    def mapper(self, line):
        if self.fails:
            raise ValueError(f"{self.api_key} was refused by {self.current_file}")
        yield line, len(self.api_key)

class Both(luigi.WrapperTask):
    def requires(self):
        url = "http://amy:SWORD" + f"FISH-1@HOST/a.txt?sig=SWORD" + "FISH-2"
        properties = "fs.s3a.secret.key=SWORD" + "FISH-3"
        given = dict(input_path=url, hadoop_properties=properties, api_key="SWORD" + "FISH-4")
        return [Calls(**given, fails=fails) for fails in (False, True)]
"""


@pytest.mark.slow
def test_no_secret_is_in_any_file_or_message(site):
    write("calls.py", JOBS.replace("HOST", site.host))
    write("luigi.cfg", "[retcode]\ntask_failed = 1\n")
    said = run("Both", "--log-level", "DEBUG", module="calls", fails=True)
    assert "*** was refused by http://amy:***@" in said and "SWORD" not in said
    written = list(Path("out").rglob("*"))
    assert any(path.name == "report.html" for path in written) and "SWORD" not in str(written)
    assert not [path for path in written if path.is_file() and b"SWORD" in path.read_bytes()]
