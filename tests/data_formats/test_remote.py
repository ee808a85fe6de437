"""What we assume of fsspec's file systems, against real SFTP and S3 servers."""

import asyncio
import os
import threading
from pathlib import Path

import asyncssh
import fsspec
import pytest
from harness import write

from luigi_mapreduce.errors import RunError, TransientError
from luigi_mapreduce.storage import remote


class AnyPassword(asyncssh.SSHServer):
    def password_auth_supported(self):
        return True

    def validate_password(self, username, password):
        return True


class Files(asyncssh.SFTPServer):
    """The current folder, in which no folder called `locked` may be listed, even by root."""

    def __init__(self, channel):
        super().__init__(channel, chroot=os.getcwdb())

    def scandir(self, path):
        if path.endswith(b"locked"):
            raise asyncssh.SFTPPermissionDenied("Permission denied")
        return super().scandir(path)


@pytest.fixture
def sftp(monkeypatch):
    async def listen():
        return await asyncssh.listen(
            "127.0.0.1",
            0,
            server_factory=AnyPassword,
            server_host_keys=[asyncssh.generate_private_key("ssh-ed25519")],
            sftp_factory=Files,
        )

    monkeypatch.setitem(fsspec.config.conf, "sftp", {"allow_agent": False, "look_for_keys": False})
    loop = asyncio.new_event_loop()
    listener = loop.run_until_complete(listen())
    threading.Thread(target=loop.run_forever, daemon=True).start()
    yield f"sftp://amy:secret@127.0.0.1:{listener.get_port()}"
    loop.call_soon_threadsafe(listener.close)


def test_sftp_is_listed_read_and_written(sftp):
    write("in/a", "one")
    write("elsewhere/b", "two")
    os.symlink("../elsewhere", "in/link")
    found = remote.listing(f"{sftp}/in")
    assert list(found) == [f"{sftp}/in/a", f"{sftp}/in/link/b"]
    assert [remote.read(url, 1, 2, stamp) for url, stamp in found.items()] == [b"ne", b"wo"]
    remote.upload(Path(write("c", "three")), f"{sftp}/out/c")
    assert Path("out/c").read_text() == "three"


def test_a_folder_that_may_not_be_listed_is_an_error(sftp):
    write("in/a", "one")
    write("in/locked/b", "two")
    with pytest.raises(RunError, match=r"Cannot list sftp://amy:\*\*\*@.*Permission denied"):
        remote.listing(f"{sftp}/in")


def test_an_etag_is_the_same_with_and_without_quotes():
    quoted, bare = ({"size": 1, "etag": etag} for etag in ('"0x8D"', "0x8D"))
    assert remote._stamp("az://a/b", quoted) == remote._stamp("az://a/b", bare)


def test_an_object_is_listed_beside_those_below_its_name(s3):
    urls = [s3.put("in/x", "one"), s3.put("in/x/y", "two")]
    assert list(remote.listing(f"{s3.url}/in/x")) == urls


def test_slow_down_is_transient_and_does_not_blame_the_credentials(s3, monkeypatch):
    monkeypatch.setenv("AWS_MAX_ATTEMPTS", "1")
    monkeypatch.setattr("s3fs.S3FileSystem.retries", 1)
    s3.server.before = lambda verb, key: (503, "SlowDown")
    with pytest.raises(TransientError, match="overloaded") as raised:
        remote.listing(f"{s3.url}/in")
    assert "credentials" not in str(raised.value)
