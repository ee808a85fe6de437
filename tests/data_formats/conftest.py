"""A bucket on moto's server, which listens on 127.0.0.1."""

import itertools
import os

import pytest
from s3_server import Bucket, S3Server

NAMES = (f"bucket-{number}" for number in itertools.count())


@pytest.fixture(scope="module")
def server():
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith(("AWS_", "FSSPEC_"))]:
            patch.delenv(name)
        for name in ("AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE"):
            patch.setenv(name, os.devnull)
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        patch.setenv("AWS_ACCESS_KEY_ID", "dummy")
        patch.setenv("AWS_SECRET_ACCESS_KEY", "dummy")
        patch.setenv("AWS_DEFAULT_REGION", "us-east-1")
        patch.setenv("NO_PROXY", "127.0.0.1")
        server = S3Server()
        patch.setenv("AWS_ENDPOINT_URL", server.endpoint)
        yield server
        server.stop()


@pytest.fixture
def s3(server):
    server.reset()
    return Bucket(server, next(NAMES))
