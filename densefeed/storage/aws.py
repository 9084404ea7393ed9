"""obstore's settings for S3, taken from botocore so that they are those of AWS's own tools."""

import os
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any

from densefeed.errors import ConfigError


def aws_settings(unsigned: bool = False) -> dict[str, Any]:
    """Arguments for obstore's `S3Store`. With no credentials, `skip_signature` is true.

    Each is given even where obstore would read it from the environment, because obstore takes an
    empty variable for a value.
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
        keys = credentials.get_frozen_credentials()  # botocore renews them well before they expire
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
