"""S3 is set up as botocore sets it up. Every test has dummy keys and servers on 127.0.0.1."""

import os
import pickle
import shutil
import subprocess
import time
from pathlib import Path
from types import SimpleNamespace

import botocore.session
import pytest

from densefeed import ConfigError, DataError, OutageError
from densefeed.storage import connection
from densefeed.storage.locations import store_at
from tests.support.s3_server import KEY, SECRET


@pytest.fixture(autouse=True)
def clock(monkeypatch):
    """Each pause between tries takes no time, and counts as ten seconds."""
    clock = SimpleNamespace(now=0.0, monotonic=lambda: clock.now + time.monotonic())
    clock.sleep = lambda seconds: setattr(clock, "now", clock.now + 10)
    monkeypatch.setattr(connection, "_ROUND", 0.3)
    monkeypatch.setattr(connection, "time", clock)
    return clock


def read(store=None):
    return (store or store_at("s3://data/set")).read("a")


def write_profile(text):
    Path(os.environ["AWS_CONFIG_FILE"]).write_text(f"[default]\n{text}\n")


@pytest.mark.parametrize(
    ("variables", "chosen"),
    [
        ({}, "services"),
        ({"AWS_ENDPOINT_URL": "", "AWS_ENDPOINT_URL_S3": ""}, "services"),
        ({"AWS_ENDPOINT_URL": "{any}"}, "any"),
        ({"AWS_ENDPOINT_URL": "{any}", "AWS_ENDPOINT_URL_S3": "{s3}"}, "s3"),
    ],
)
def test_the_endpoint_is_botocores(s3, serve, monkeypatch, variables, chosen):
    servers = {name: serve() for name in ("profile", "services", "any", "s3")}
    urls = {name: server.url for name, server in servers.items()}
    profile = "endpoint_url = {profile}\nservices = lab\n"
    write_profile((profile + "[services lab]\ns3 =\n  endpoint_url = {services}").format(**urls))
    monkeypatch.delenv("AWS_ENDPOINT_URL")
    for name, value in variables.items():
        monkeypatch.setenv(name, value.format(**urls))
    assert botocore.session.get_session().create_client("s3").meta.endpoint_url == urls[chosen]
    assert read() == b"/data/set/a"
    assert [name for name, server in servers.items() if server.signatures] == [chosen]


def test_empty_variables_count_as_unset(s3, monkeypatch):
    for name in ("ACCESS_KEY_ID", "SECRET_ACCESS_KEY", "SESSION_TOKEN", "REGION", "DEFAULT_REGION"):
        monkeypatch.setenv(f"AWS_{name}", "")
    read()
    write_profile(f"aws_access_key_id = {KEY}\naws_secret_access_key = {SECRET}\nregion = lab-1")
    read()
    monkeypatch.setenv("AWS_SKIP_SIGNATURE", "true")
    monkeypatch.delenv("AWS_SECRET_ACCESS_KEY")
    read()
    public, signed, skipped = s3.signatures
    assert public == skipped == ""
    assert f"Credential={KEY}/" in signed and "/lab-1/s3/" in signed


@pytest.mark.skipif(not shutil.which("openssl"), reason="openssl makes the certificate")
def test_a_ca_bundle_is_trusted(s3, serve, tmp_path, monkeypatch):
    key, bundle = tmp_path / "key.pem", tmp_path / "bundle.pem"
    words = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -subj /CN=a"
    words += " -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=critical,CA:FALSE"
    subprocess.run([*words.split(), "-keyout", key, "-out", bundle], check=True)
    key.write_text(key.read_text() + bundle.read_text())
    monkeypatch.setenv("AWS_ENDPOINT_URL", serve(key).url)
    with pytest.raises(OutageError, match="AWS_CA_BUNDLE"):
        read()
    write_profile(f"ca_bundle = {bundle}")
    assert read() == b"/data/set/a"
    write_profile("")
    monkeypatch.setenv("AWS_CA_BUNDLE", str(bundle))
    assert read() == b"/data/set/a"
    bundle.unlink()
    with pytest.raises(ConfigError, match=r"bundle\.pem.*AWS_CA_BUNDLE"):
        read()


def test_a_server_that_is_busy_at_first_is_waited_for(s3, clock):
    s3.status_of = lambda _: 503 if clock.now < 30 else 200
    assert read() == b"/data/set/a"
    s3.status_of = lambda _: 503
    with pytest.raises(OutageError, match="answers 503, also when asked again"):
        read()


def fail_lookups(monkeypatch, count):
    """As when a machine's role cannot be fetched in time: botocore then finds no credentials."""
    left, find = iter(range(count)), botocore.session.Session.get_credentials
    monkeypatch.setattr(
        botocore.session.Session,
        "get_credentials",
        lambda self: find(self) if next(left, None) is None else None,
    )
    monkeypatch.delenv("AWS_ACCESS_KEY_ID", raising=False)
    write_profile(f"aws_access_key_id = {KEY}\naws_secret_access_key = {SECRET}")


def test_a_worker_never_goes_unsigned_where_its_parent_signed(s3, monkeypatch):
    read(store := store_at("s3://data/set"))
    fail_lookups(monkeypatch, 3)
    assert read(pickle.loads(pickle.dumps(store))) == b"/data/set/a"
    fail_lookups(monkeypatch, 10_000)
    monkeypatch.setattr(connection, "_PATIENCE", 0.1)
    with pytest.raises(OutageError, match="credentials that were found earlier"):
        read(pickle.loads(pickle.dumps(store)))
    assert len(s3.signatures) == 2 and all(s3.signatures)


def test_credentials_that_are_slow_to_renew_are_waited_for(s3, monkeypatch):
    read(store := store_at("s3://data/set"))
    settings, failures = connection.aws_settings(), [OSError("the role cannot be fetched")] * 4

    def renew():
        if failures:
            raise failures.pop()
        return settings["credential_provider"]()

    monkeypatch.setattr(
        connection, "aws_settings", lambda **_: settings | {"credential_provider": renew}
    )
    assert read(pickle.loads(pickle.dumps(store))) == b"/data/set/a"
    assert not failures


def test_a_refused_unsigned_request_looks_for_credentials_again(s3, monkeypatch):
    s3.status_of = lambda signature: 200 if signature else 403
    fail_lookups(monkeypatch, 1)
    assert read() == b"/data/set/a"
    fail_lookups(monkeypatch, 10_000)
    with pytest.raises(DataError, match=r"403.*unsigned.*credentials"):
        read()


@pytest.mark.parametrize(("scheme", "advice"), [("gs", "GOOGLE_"), ("az", "AZURE_")])
@pytest.mark.parametrize("status", [400, 403, 503])
def test_other_clouds_get_their_own_advice(scheme, advice, status, monkeypatch, clock):
    def refuse(client):
        if status == 503:  # obstore retries this one
            clock.sleep(1)
        raise OSError(f"Server returned non-2xx status code: {status}")

    monkeypatch.setattr("obstore.store.from_url", lambda *_, **__: "no real client")
    with pytest.raises(OutageError if status == 503 else DataError, match=str(status)) as caught:
        connection.Connection(f"{scheme}://data").ask("a", refuse)
    assert "AWS" not in str(caught.value)
    assert status != 403 or advice in str(caught.value)
