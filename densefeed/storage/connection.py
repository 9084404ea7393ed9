"""Sends requests to an object store, with retries, and keeps secrets out of error messages."""

import os
import re
import threading
import time
import weakref
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

from densefeed.errors import ConfigError, DataError
from densefeed.extras import missing
from densefeed.storage.obstore_setup import aws_settings, import_obstore
from densefeed.storage.turns import waiting

_T = TypeVar("_T")

# Seconds of retrying. A server that has never answered gets less, since its URL may be mistyped.
_PATIENCE, _PATIENCE_AT_FIRST = 60.0, 2.0
_FIRST_PAUSE, _LONGEST_PAUSE = 0.05, 2.0
_CLIENT = {"allow_http": True, "connect_timeout": "5s", "read_timeout": "30s", "timeout": "1h"}
_CHECK_URL = "Check the URL."
_REGION = "Set $AWS_REGION to the bucket's region."
# obstore has no exception type for these permanent errors, so only their text identifies them.
_LASTING = {
    "non-partial response": "the server gives no ranges of a file. Download the file.",
    "Encountered illegal character": "a key there has a control character. Rename it.",
    "empty path segment": "a key there has two slashes in a row. Rename it.",
}


class _Advice(NamedTuple):
    """What to do when a service denies access, rejects a request, or does not answer."""

    denied: str
    rejected: str = _CHECK_URL
    silent: str = "Check the network and the server"


_PERMISSIONS = "and that they may list and read there; see docs/storage.md."
_AMAZON = _Advice(
    f"Check your AWS credentials, {_PERMISSIONS}",
    _REGION,
    "Check the network, the server, and any $AWS_ENDPOINT_URL or $AWS_CA_BUNDLE",
)
_GOOGLE = _Advice(f"Check the credentials in $GOOGLE_APPLICATION_CREDENTIALS, {_PERMISSIONS}")
_AZURE = _Advice(f"Check $AZURE_STORAGE_ACCOUNT_NAME and your credentials, {_PERMISSIONS}")
_WEB = _Advice("Only a public file can be read by its URL. Download it, and give its path.")
_ADVICE = {"s3": _AMAZON, "s3a": _AMAZON, "gs": _GOOGLE, "http": _WEB, "https": _WEB}


class RefusedError(DataError):
    """The server answered, and a second try would get the same `status`."""

    status = 0


class _LostCredentialsError(Exception):
    """A look-up has failed to find the credentials that an earlier one found."""


class Connection:
    """A connection to one bucket or host, such as `s3://bucket`. Each process makes its client."""

    def __init__(self, url: str) -> None:
        self._url, self._reached = url, False
        self._advice = _ADVICE.get(url.partition(":")[0], _AZURE)
        self._client: Any = None
        self._outage: tuple[float, float] | None = None  # times of the first and latest failure
        self._signed: bool | None = None  # for S3, once credentials have been looked up
        self._looked_up_again = False

    def ask(self, name: str, request: Callable[[Any], _T]) -> _T:
        """Call `request(client)`, and retry after a temporary failure. Errors name `name`."""
        pause, began = _FIRST_PAUSE, time.monotonic()
        with waiting():
            while True:
                client = None
                try:
                    result = request(client := self._connected())
                except ConfigError:
                    raise
                except Exception as error:
                    # This is raised outside the handler, so that no traceback shows a secret.
                    failure = self._explained(name, error)
                else:
                    self._reached, self._outage = True, None
                    return result
                if isinstance(failure, RefusedError):
                    if failure.status in (401, 403) and self._reconnects(client):
                        continue
                    raise failure
                if self._gives_up(began):
                    raise failure
                time.sleep(pause)
                pause = min(2 * pause, _LONGEST_PAUSE)

    def _gives_up(self, began: float) -> bool:
        """All requests count from the start of an outage, so that queued ones don't wait again."""
        now, patience = time.monotonic(), _PATIENCE if self._reached else _PATIENCE_AT_FIRST
        first, latest = self._outage or (now, now)
        if now - latest >= patience:
            first = now
        self._outage = first, now
        return now - min(first, began) > patience

    def _reconnects(self, denied_client: Any) -> bool:
        """Whether there is a new client to try after a request was denied.

        A failed look-up of the machine's role looks the same as having no credentials. So after an
        unsigned request is denied, the credentials are looked up once more.
        """
        with _connecting:
            if self._signed is False and not self._looked_up_again:
                self._client, self._signed, self._looked_up_again = None, None, True
            return self._client is not denied_client

    def _connected(self) -> Any:
        with _connecting:
            if self._client is None:
                try:
                    self._client = self._connect()
                except ImportError as error:
                    raise missing(error.name, self._url, "buckets") from None
                except ConfigError:
                    raise
                except Exception as error:
                    if self._signed:
                        raise _LostCredentialsError from None
                    problem = f"{self._url} cannot be opened ({type(error).__name__})"
                    raise ConfigError(f"{problem}. {self._advice.denied}") from None
                _connections.add(self)
            return self._client

    def _connect(self) -> Any:
        store = import_obstore()
        options: dict[str, Any] = {"client_options": _CLIENT, "retry_config": {"max_retries": 0}}
        if self._advice == _WEB:
            return store.HTTPStore.from_url(self._url, **options)
        if self._advice == _AMAZON:
            settings = aws_settings(unsigned=self._signed is False)
            if self._signed and settings["skip_signature"]:
                raise _LostCredentialsError
            options |= settings | {"client_options": _CLIENT | settings["client_options"]}
            client = store.S3Store(self._url.partition("://")[2], **options)
            self._signed = not settings["skip_signature"]
            return client
        return store.from_url(self._url, **options)

    def _explained(self, name: str, error: Exception) -> DataError:
        """Our error for obstore's. Its text may hold a key or token, so only codes are copied."""
        if isinstance(error, _LostCredentialsError):
            return DataError(
                f"{name} cannot be read: the credentials that were found earlier are no longer"
                " found. Log in again or check the machine's role, and resume the run."
            )
        # obstore has no attribute for the status, and raises several types for the same status.
        text, status, code = str(error), 0, ""
        if isinstance(error, FileNotFoundError):
            status = 404
        elif found := re.search(r"status code: (\d{3})", text):
            status = int(found[1])
        elif "redirect without LOCATION" in text:  # S3's answer for a bucket in another region
            status = 301
        if found := re.search(r"<Code>([A-Za-z]{1,40})</Code>", text):
            code = f" {found[1]}"
        if status:
            self._reached = True
        problem = next((problem for words, problem in _LASTING.items() if words in text), None)
        temporary = status in (408, 429) or "Timeout" in code
        if not problem and 300 <= status < 500 and not temporary:
            problem = f"the server answers {status}{code}. {self._fix(status, code)}"
        if problem:
            refusal = RefusedError(f"{name} cannot be read: {problem}")
            refusal.status = status
            return refusal
        cause = f"answers {status}{code}" if status else "gives no answer, or not a whole one"
        return DataError(
            f"{name} cannot be read: the server {cause}, also when asked again."
            f" {self._advice.silent}, and resume the run."
        )

    def _fix(self, status: int, code: str) -> str:
        if status not in (401, 403) and "Token" not in code:  # S3 answers 400 to an expired token
            return _CHECK_URL if status == 404 else self._advice.rejected
        if self._signed is False:
            return (
                "The request was unsigned, because no credentials were found or"
                f" $AWS_SKIP_SIGNATURE is set. {self._advice.denied}"
            )
        return self._advice.denied

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_client": None, "_outage": None}


_connecting = threading.Lock()  # so that many threads make one look-up of credentials
_connections = weakref.WeakSet[Connection]()
_inherited_clients: list[Any] = []  # kept for ever, since freeing one would affect the parent


def _after_fork() -> None:
    global _connecting
    _connecting = threading.Lock()
    for connection in _connections:
        _inherited_clients.append(connection._client)
        vars(connection).update(connection.__getstate__())


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
