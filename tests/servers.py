"""An object store and a web server on loopback, with faults on demand."""

import io
import itertools
import logging
import os
import re
import ssl
import threading
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from ipaddress import ip_address
from urllib.parse import unquote

import boto3
import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from moto.moto_server.werkzeug_app import create_backend_app
from werkzeug import Request, Response
from werkzeug.serving import make_server

from distmfcc.remote import failures

SECRET = "s3cr3t"
"""Every key, token, password and signature of the tests has this in it."""

_bucket_numbers = itertools.count()


def error(status, code):
    """Real servers, too, quote what they were sent."""
    body = f"<Error><Code>{code}</Code><AWSAccessKeyId>{SECRET}</AWSAccessKeyId></Error>"
    return Response(body, status)


class Server:
    """A `fault` takes a request and a function that serves it. It may return another answer."""

    def __init__(self):
        self.requests, self.fault = [], None

    def __call__(self, environ, start_response):
        request = Request(environ)
        body = request.get_data()
        self.requests.append(request)

        def serve():
            environ["wsgi.input"] = io.BytesIO(body)
            return self.answer(request)

        fault = self.fault
        response = fault and fault(request, serve)
        return (response or serve())(environ, start_response)

    @contextmanager
    def running(self, tls=None):
        logging.getLogger("werkzeug").setLevel(logging.ERROR)
        server = make_server("127.0.0.1", 0, self, threaded=True, ssl_context=tls)
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield self
        finally:
            server.shutdown()
            server.server_close()


class ObjectStore(Server):
    """moto's S3. Google's XML API differs from it, for us, in the conditions of a write."""

    def __init__(self):
        super().__init__()
        self._moto, self._one_at_a_time = create_backend_app("s3"), threading.Lock()
        self._generations, self._counter = {}, itertools.count(1000)

    def answer(self, request):
        environ = request.environ
        with self._one_at_a_time:  # moto's conditions are not atomic
            if not request.headers.get("Authorization", "").startswith("Bearer"):
                return Response.from_app(self._moto, environ, buffered=True)
            wanted = request.headers.get("x-goog-if-generation-match")
            if wanted and int(wanted) != self._generations.get(request.path, 0):
                return error(412, "PreconditionFailed")
            plain = {"RAW_URI": re.sub("%2[DF]", lambda m: unquote(m[0]), environ["RAW_URI"])}
            response = Response.from_app(self._moto, environ | plain, buffered=True)
            if request.method == "PUT":
                self._generations[request.path] = next(self._counter)
            elif request.method == "DELETE":
                self._generations.pop(request.path, None)
            response.headers["x-goog-generation"] = self._generations.get(request.path, 1)
            return response

    def environment(self):
        """With these, no client looks for credentials or servers anywhere else."""
        return {
            "AWS_ENDPOINT_URL": self.url,
            "AWS_ACCESS_KEY_ID": f"id-{SECRET}",
            "AWS_SECRET_ACCESS_KEY": f"key-{SECRET}",
            "AWS_SESSION_TOKEN": f"token-{SECRET}",
            "AWS_CONFIG_FILE": "/dev/null",
            "AWS_SHARED_CREDENTIALS_FILE": "/dev/null",
            "AWS_EC2_METADATA_DISABLED": "true",
            "GOOGLE_BASE_URL": self.url,
            "GCE_METADATA_HOST": self.url.removeprefix("http://"),
            "GCE_METADATA_IP": self.url.removeprefix("http://"),
            "NO_PROXY": "127.0.0.1",
        }

    def new_bucket(self, scheme="s3"):
        return Bucket(self, scheme, f"bucket{next(_bucket_numbers)}")


@contextmanager
def only_object_store():
    """A running ObjectStore, which is all that clients here know of. They retry at once."""
    with ObjectStore().running() as server, pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith(("AWS_", "GOOGLE_"))]:
            patch.delenv(name)
        for name, value in server.environment().items():
            patch.setenv(name, value)
        patch.setattr(failures, "FIRST_WAIT_SECONDS", 0.001)
        patch.setattr(failures, "LONGEST_WAIT_SECONDS", 0.004)
        yield server


class Bucket:
    """Filled and inspected with boto3, which shares no code with the writer under test."""

    def __init__(self, server, scheme, name):
        self.name, self.url = name, f"{scheme}://{name}"
        keys = {"aws_access_key_id": "test", "aws_secret_access_key": "test"}
        self.client = boto3.client("s3", "us-east-1", endpoint_url=server.url, **keys)
        self.client.create_bucket(Bucket=name)

    def put(self, key, content=b"", **options):
        self.client.put_object(Bucket=self.name, Key=key, Body=content, **options)
        return f"{self.url}/{key}"

    def upload(self, folder, prefix):
        for path in filter(lambda path: path.is_file(), folder.rglob("*")):
            self.put(f"{prefix}/{path.relative_to(folder)}", path.read_bytes())
        return f"{self.url}/{prefix}"

    def keys(self, prefix=""):
        found = self.client.list_objects_v2(Bucket=self.name, Prefix=prefix).get("Contents", [])
        return [each["Key"] for each in found]

    def contents(self, prefix=""):
        get = self.client.get_object
        return {
            key.removeprefix(prefix): get(Bucket=self.name, Key=key)["Body"].read()
            for key in self.keys(prefix)
        }


class WebServer(Server):
    """Serves `files`, by their path. It allows no HEAD, like a presigned link."""

    def __init__(self):
        super().__init__()
        self.files, self.is_plain = {}, False

    def answer(self, request):
        content = self.files.get(request.path)
        if content is None or request.method != "GET":
            return error(404, "NoSuchKey") if content is None else error(403, "AccessDenied")
        if self.is_plain:  # neither ranges nor a length
            return Response(iter([content]))
        if request.range and request.range.ranges[0][0] >= len(content):
            return error(416, "InvalidRange")
        response = Response(content, headers={"Last-Modified": "Sun, 09 Sep 2001 01:46:40 GMT"})
        return response.make_conditional(request, True, len(content))


def self_signed(path):
    """A server's TLS context. Clients must trust the file at `path`."""
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.now(UTC)
    name = x509.Name.from_rfc4514_string("CN=loopback")
    day = timedelta(days=1)
    builder = x509.CertificateBuilder(name, name, key.public_key(), 1, now - day, now + day)
    address = x509.SubjectAlternativeName([x509.IPAddress(ip_address("127.0.0.1"))])
    certificate = builder.add_extension(address, critical=False).sign(key, hashes.SHA256())
    pem, unencrypted = serialization.Encoding.PEM, serialization.NoEncryption()
    private = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, unencrypted)
    path.write_bytes(certificate.public_bytes(pem) + private)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(path)
    return context
