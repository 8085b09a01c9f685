"""A kept connection that the server has closed, and whom a TLS connection trusts."""

import ssl
import subprocess

import pytest
from structlog.testing import capture_logs

from support.mock_openai import CUT, HANG_UP, call, calls, delta, mock_openai, says
from support.model_runs import ask, png, with_files

pytestmark = pytest.mark.anyio

FIRST_STEP = calls(call("weather", "{}", id="a"))


@pytest.mark.parametrize("size", [10, 1 << 21], ids=["short body", "streamed body"])
async def test_a_kept_connection_that_was_closed_is_replaced_in_silence(size, weather):
    async with mock_openai(FIRST_STEP, HANG_UP, says("Hi")) as mock:
        with capture_logs() as logs:
            result = await ask(mock, [with_files(png(body=b"x" * size))], tools=[weather.tool])
    assert (result.message.text, mock.bodies[1]) == ("Hi", mock.bodies[2])
    assert [log for log in logs if log["log_level"] in ("warning", "error")] == []


@pytest.mark.parametrize(
    "replies",
    [[HANG_UP], [FIRST_STEP, HANG_UP, HANG_UP], [FIRST_STEP, [delta(role="assistant"), CUT]]],
    ids=["a new connection", "its replacement", "after the answer began"],
)
async def test_any_other_hang_up_is_a_failure(replies, weather):
    async with mock_openai(*replies, says("Hi")) as mock:
        result = await ask(mock, tools=[weather.tool])
    assert (result.error.kind, len(mock.bodies)) == ("unavailable", len(replies))


@pytest.fixture
def certificate(tmp_path):
    """Return the file of a self-signed certificate, and a server's context that has it."""
    file, key = tmp_path / "certificate.pem", tmp_path / "key.pem"
    command = "openssl req -x509 -newkey ed25519 -nodes -subj /CN=test -addext"
    options = ["subjectAltName=IP:127.0.0.1", "-out", file, "-keyout", key]
    subprocess.run([*command.split(), *options], check=True, capture_output=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(file, key)
    return str(file), context


@pytest.mark.parametrize("trusted_by", ["SSL_CERT_FILE", "the system", "nobody"])
async def test_whom_tls_trusts(trusted_by, certificate, monkeypatch, tmp_path):
    file, context = certificate
    # With these, OpenSSL finds no certificates, as in an app that was frozen on another system.
    for name in ("SSL_CERT_FILE", "SSL_CERT_DIR"):
        monkeypatch.setenv(name, str(tmp_path / "missing"))
    if trusted_by == "SSL_CERT_FILE":
        monkeypatch.setenv("SSL_CERT_FILE", file)
    elif trusted_by == "the system":
        monkeypatch.setattr("truststore._openssl._CA_FILE_CANDIDATES", [file])
    async with mock_openai(says("Hi"), tls=context) as mock:
        result = await ask(mock)
    assert result.message.text == ("" if trusted_by == "nobody" else "Hi")
    assert ("TLS handshake" in str(result.error)) is (trusted_by == "nobody")
