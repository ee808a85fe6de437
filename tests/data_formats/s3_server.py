"""moto's S3 server on 127.0.0.1, behind a gate that logs each request and can fail it."""

import threading
from urllib.parse import unquote

import boto3
from moto.server import DomainDispatcherApplication, create_backend_app
from werkzeug.serving import WSGIRequestHandler, make_server

KEYS = {"aws_access_key_id": "dummy", "aws_secret_access_key": "dummy", "region_name": "us-east-1"}


class Quiet(WSGIRequestHandler):
    def log(self, *_):
        pass


class S3Server:
    def __init__(self):
        self.reset()
        self._moto = DomainDispatcherApplication(create_backend_app)
        self._server = make_server(
            "127.0.0.1", 0, self._serve, threaded=True, request_handler=Quiet
        )
        self.endpoint = f"http://127.0.0.1:{self._server.port}"
        threading.Thread(target=self._server.serve_forever, daemon=True).start()
        self.client = boto3.client("s3", endpoint_url=self.endpoint, **KEYS)

    def reset(self):
        self.requests, self.sent = [], 0
        # Takes a request's verb and key. It may return an error, such as (403, "AccessDenied").
        self.before = lambda verb, key: None

    def stop(self):
        self._server.shutdown()

    def _serve(self, environ, start_response):
        key = unquote(environ["RAW_URI"].partition("?")[0]).lstrip("/").partition("/")[2]
        verb = "LIST" if "list-type" in environ["QUERY_STRING"] else environ["REQUEST_METHOD"]
        self.requests.append((verb, key))
        if error := self.before(verb, key):
            environ["wsgi.input"].read(int(environ.get("CONTENT_LENGTH") or 0))
            start_response(f"{error[0]} Error", [("Content-Type", "application/xml")])
            return [f"<Error><Code>{error[1]}</Code><Message>{error[1]}</Message></Error>".encode()]
        body = b"".join(self._moto(environ, start_response))
        self.sent += len(body) if verb == "GET" else 0
        return [body]


class Bucket:
    """Reaches into the server's own store, which is quicker than a request and is not logged."""

    def __init__(self, server, name):
        from moto.core import DEFAULT_ACCOUNT_ID
        from moto.s3.models import s3_backends

        self.server, self.name, self.url = server, name, f"s3://{name}"
        server.client.create_bucket(Bucket=name)
        self._store = s3_backends[DEFAULT_ACCOUNT_ID]["aws"]

    def put(self, key, content):
        self._store.put_object(
            self.name, key, content if isinstance(content, bytes) else content.encode()
        )
        return f"{self.url}/{key}"

    def get(self, key):
        return self._store.get_object(self.name, key).value

    def delete(self, key):
        self._store.delete_object(self.name, key)

    def names(self, prefix=""):
        return sorted(
            key for key in self._store.get_bucket(self.name).keys if key.startswith(prefix)
        )

    def written(self, key):
        return self._store.get_object(self.name, key).last_modified
