"""Requests to an object store through obstore: credentials, retries, and messages."""

import os
import re
import time
from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from typing import Any, TypeVar

from densefeed.errors import ConfigError, DataError
from densefeed.extras import missing
from densefeed.storage.turns import waiting

_T = TypeVar("_T")

_PATIENCE, _PATIENCE_AT_FIRST = 60.0, 2.0  # seconds; a server never reached is likely mistyped
_FIRST_PAUSE, _LONGEST_PAUSE = 0.05, 2.0
_CLIENT = {"allow_http": True, "connect_timeout": "5s", "read_timeout": "30s", "timeout": "1h"}
_CREDENTIALS = "Check your credentials, and that they may list and read there; see docs/storage.md."
_REGION = "Set $AWS_REGION to the bucket's region."
_LASTING = {  # by words in obstore's error
    "redirect without LOCATION": f"it is in another region. {_REGION}",
    "non-partial response": "the server gives no ranges of a file. Download the file.",
    "Encountered illegal character": "a key there has a control character. Rename it.",
    "empty path segment": "a key there has two slashes in a row. Rename it.",
}

_first_user: list[int] = []  # the process in which obstore's threads live


class RefusedError(DataError):
    """The server answered, and a second try would get the same `status`."""

    status = 0


class Connection:
    """To one bucket or host, such as `s3://bucket`. A copy in another process connects anew."""

    def __init__(self, url: str) -> None:
        self._url, self._reached = url, False
        self._client: Any = None
        self._outage: tuple[float, float] | None = None  # its first and its latest failure

    def ask(self, name: str, request: Callable[[Any], _T]) -> _T:
        """`request(client)`, tried again while it fails in passing. Errors speak of `name`."""
        client, pause, began = self._connected(), _FIRST_PAUSE, time.monotonic()
        with waiting():
            while True:
                try:
                    result = request(client)
                except Exception as error:
                    failure = _explained(name, error)  # never the error's own words or its chain
                else:
                    self._reached, self._outage = True, None
                    return result
                if isinstance(failure, RefusedError) or self._gives_up(began):
                    raise failure
                time.sleep(pause)
                pause = min(2 * pause, _LONGEST_PAUSE)

    def _gives_up(self, began: float) -> bool:
        """Requests share an outage's clock, or each in the queue would wait it out anew."""
        now, patience = time.monotonic(), _PATIENCE if self._reached else _PATIENCE_AT_FIRST
        first, latest = self._outage or (now, now)
        self._outage = (first := first if now - latest < patience else now), now
        return now - min(first, began) > patience

    def _connected(self) -> Any:
        if not _first_user:
            _first_user.append(os.getpid())
        if _first_user[0] != os.getpid():  # a request would wait for ever
            raise ConfigError(
                f"{self._url} cannot be read in a fork of a process that has read a bucket. Start"
                " the processes with spawn, as Lightning's strategies ddp and ddp_spawn do."
            )
        if self._client is None:
            try:
                self._client = _connect(self._url)
            except ImportError as error:
                raise missing(error.name, self._url, "buckets") from None
            except Exception as error:
                problem = f"{self._url} cannot be opened ({type(error).__name__})"
                raise ConfigError(f"{problem}. {_CREDENTIALS}") from None
        return self._client

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_client": None, "_outage": None}


def _connect(url: str) -> Any:
    from obstore import store

    options: dict[str, Any] = {"client_options": _CLIENT, "retry_config": {"max_retries": 0}}
    if url.startswith("http"):
        return store.HTTPStore.from_url(url, **options)
    return store.from_url(url, **options, **_aws_settings() if url.startswith("s3") else {})


def _aws_settings() -> dict[str, Any]:
    """What AWS's own tools would add to the environment, which is all that obstore reads."""
    given = {name.removeprefix("AWS_") for name in os.environ if name.startswith("AWS_")}
    unsigned = os.environ.get("AWS_SKIP_SIGNATURE", "").lower() in ("1", "true", "on", "yes", "y")
    has_keys = unsigned or "ACCESS_KEY_ID" in given
    has_region = not given.isdisjoint({"REGION", "DEFAULT_REGION"})
    if has_keys and has_region and "PROFILE" not in given:
        return {}
    import botocore.session

    session, settings = botocore.session.get_session(), dict[str, Any]()
    profile = session.get_scoped_config()
    if not has_region and "region" in profile:
        settings["region"] = profile["region"]
    if not any(name.startswith("ENDPOINT") for name in given) and "endpoint_url" in profile:
        settings["endpoint"] = profile["endpoint_url"]
    if has_keys:
        return settings
    if (credentials := session.get_credentials()) is None:  # enough for a public bucket
        return settings | {"skip_signature": True}

    def current() -> dict[str, Any]:
        keys = credentials.get_frozen_credentials()  # botocore renews them well before they end
        return {
            "access_key_id": keys.access_key,
            "secret_access_key": keys.secret_key,
            "token": keys.token,
            "expires_at": datetime.now(UTC) + timedelta(minutes=8),
        }

    current()  # a login that has lapsed is no passing error
    return settings | {"credential_provider": current}


def _explained(name: str, error: Exception) -> DataError:
    """An error's own words may hold a key, a signature or a token, so only codes are passed on."""
    text = str(error)
    status = int(found[1]) if (found := re.search(r"status code: (\d{3})", text)) else 0
    status = 404 if isinstance(error, FileNotFoundError) else status
    code = f" {found[1]}" if (found := re.search(r"<Code>([A-Za-z]{1,40})</Code>", text)) else ""
    problem = next((problem for words, problem in _LASTING.items() if words in text), None)
    if not problem and 300 <= status < 500 and status not in (408, 429) and "Timeout" not in code:
        fix = {401: _CREDENTIALS, 403: _CREDENTIALS, 404: "Check the URL."}.get(status, _REGION)
        fix = _CREDENTIALS if "Token" in code else fix  # S3 answers 400 to one that has expired
        problem = f"the server answers {status}{code}. {fix}"
    if problem:
        refusal = RefusedError(f"{name} cannot be read: {problem}")
        refusal.status = status
        return refusal
    cause = f"answers {status}{code}" if status else "gives no answer, or not a whole one"
    return DataError(
        f"{name} cannot be read: the server {cause}, also when asked again. Check the network, the"
        " server and any $AWS_ENDPOINT_URL, and resume the run."
    )
