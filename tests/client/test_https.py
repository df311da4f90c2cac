"""On loopback the client ignores the environment's proxies, and not its certificates."""

import asyncio
import ssl
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from processes import free_port

from corestream_client import AsyncClient, Client, Unavailable


@pytest.fixture(scope="module")
def front(service, tmp_path_factory):
    """The port and the certificate of a TLS proxy before the service."""

    class Proxy(BaseHTTPRequestHandler):
        def do_GET(self):
            reply = service.http.get(self.path)
            self.send_response(reply.status_code)
            self.end_headers()
            self.wfile.write(reply.content)

    folder = tmp_path_factory.mktemp("tls")
    command = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout key -out cert.pem"
    command += " -subj /CN=localhost -addext subjectAltName=DNS:localhost,IP:127.0.0.1"
    for line in (command, "openssl rehash ."):
        subprocess.run(line.split(), cwd=folder, check=True, capture_output=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(folder / "cert.pem", folder / "key")
    with HTTPServer(("127.0.0.1", 0), Proxy) as server:
        server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        yield server.server_port, folder / "cert.pem"
        server.shutdown()


@pytest.mark.parametrize("host", ["127.0.0.1", "localhost"])
@pytest.mark.parametrize("variable", ["SSL_CERT_FILE", "SSL_CERT_DIR"])
def test_https_on_loopback_trusts_the_environments_certificates(
    front, client, name, monkeypatch, host, variable
):
    async def read():
        async with AsyncClient(url) as other:
            return await other.stream(name)

    port, certificate = front
    url = f"https://{host}:{port}"
    client.create(name, dim=1)
    monkeypatch.setenv("HTTPS_PROXY", f"http://127.0.0.1:{free_port()}")
    for each in ("SSL_CERT_FILE", "SSL_CERT_DIR", "NO_PROXY", "no_proxy"):
        monkeypatch.delenv(each, raising=False)
    with Client(url, retry_seconds=0) as other, pytest.raises(Unavailable, match="CERTIFICATE_VERIFY_FAILED"):
        other.stream(name)
    monkeypatch.setenv(variable, str(certificate if variable == "SSL_CERT_FILE" else certificate.parent))
    with Client(url) as other:
        assert other.stream(name).name == asyncio.run(read()).name == name
