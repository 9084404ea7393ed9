"""Prepares obstore: imports it so that it works after a fork, and finds its settings for S3."""

import importlib.util
import os
import sys
from datetime import UTC, datetime, timedelta
from importlib.machinery import ExtensionFileLoader
from pathlib import Path
from types import ModuleType
from typing import Any

from densefeed.errors import ConfigError

WORKS_AFTER_FORK = hasattr(os, "memfd_create")

_EXTENSION = "obstore._obstore"
_inherited: ModuleType | None = None


def aws_settings(unsigned: bool = False) -> dict[str, Any]:
    """Arguments for obstore's `S3Store`. With no credentials, `skip_signature` is true.

    botocore finds the settings, so they are the same as for AWS's tools. They are all passed
    explicitly, because obstore would treat an empty environment variable as a value.
    """
    import botocore.session

    session = botocore.session.get_session()
    region = (
        os.environ.get("AWS_REGION")
        or os.environ.get("AWS_DEFAULT_REGION")
        or session.get_scoped_config().get("region")
        or "us-east-1"
    )
    settings = {"region": region, "client_options": _certificates(session)}
    if os.environ.get("AWS_SKIP_SIGNATURE", "").lower() in ("1", "true", "on", "yes", "y"):
        unsigned = True
    credentials = None if unsigned else session.get_credentials()
    settings |= _endpoint(session, region)
    if credentials is None:
        # The provider is never called. It keeps obstore from looking for credentials itself.
        return settings | {"skip_signature": True, "credential_provider": dict}

    def current() -> dict[str, Any]:
        keys = credentials.get_frozen_credentials()  # botocore renews the keys before they expire
        return {
            "access_key_id": keys.access_key,
            "secret_access_key": keys.secret_key,
            "token": keys.token,
            "expires_at": datetime.now(UTC) + timedelta(minutes=8),
        }

    current()  # an expired login fails here, and is not retried as a network error would be
    return settings | {"skip_signature": False, "credential_provider": current}


def _endpoint(session: Any, region: str) -> dict[str, Any]:
    import botocore.config

    config = botocore.config.Config(signature_version=botocore.UNSIGNED)
    url = session.create_client("s3", region, config=config).meta.endpoint_url
    usual = url in ("https://s3.amazonaws.com", f"https://s3.{region}.amazonaws.com")
    if usual and not os.environ.keys() & {"AWS_ENDPOINT_URL", "AWS_ENDPOINT_URL_S3"}:
        return {}
    return {"endpoint": url, "config": {"aws_endpoint_url_s3": url}}


def _certificates(session: Any) -> dict[str, bytes]:
    bundle = session.get_config_variable("ca_bundle") or os.environ.get("REQUESTS_CA_BUNDLE")
    if not bundle:
        return {}
    try:
        return {"root_certificate": Path(bundle).expanduser().read_bytes()}
    except OSError as error:
        raise ConfigError(
            f"The CA bundle {bundle} cannot be read: {error.strerror}. Correct it in"
            " $AWS_CA_BUNDLE, your AWS profile's ca_bundle, or $REQUESTS_CA_BUNDLE."
        ) from None


def import_obstore() -> ModuleType:
    """The module `obstore.store`. Only one thread may call this at a time.

    Each loaded copy of obstore's extension runs its requests on one tokio runtime. A forked child
    inherits that runtime without its threads, and shares its epoll descriptor with the parent. So
    the child loads another copy of the extension, which starts a new runtime.
    """
    if _inherited is not None and sys.modules.get(_EXTENSION) is _inherited:
        _load_copy(str(_inherited.__file__))
    from obstore import store

    return store


def _load_copy(path: str) -> None:
    if not WORKS_AFTER_FORK:
        raise ConfigError(
            "On this system, a bucket cannot be read in a fork of a process that has imported"
            " obstore. Start the processes with spawn, as Lightning's ddp and ddp_spawn do."
        )
    # The dynamic loader loads each file only once, so the file is copied. The descriptor stays
    # open, so that a child of this process can read the copy, and gives its copy a different name.
    descriptor = os.memfd_create("obstore")
    with open(descriptor, "wb", closefd=False) as copy:
        copy.write(Path(path).read_bytes())
    loader = ExtensionFileLoader(_EXTENSION, f"/proc/self/fd/{descriptor}")
    spec = importlib.util.spec_from_file_location(_EXTENSION, loader.path, loader=loader)
    assert spec is not None
    extension = importlib.util.module_from_spec(spec)
    # This puts the extension's submodules in sys.modules. The Python part must be imported again.
    loader.exec_module(extension)
    for name in ("obstore", "obstore.store"):
        sys.modules.pop(name, None)
    sys.modules[_EXTENSION] = extension


def _after_fork() -> None:
    global _inherited
    _inherited = sys.modules.get(_EXTENSION)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
