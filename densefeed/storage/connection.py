"""Sends requests to an object store, with retries, and keeps secrets out of error messages."""

import importlib
import os
import re
import threading
import time
import weakref
from collections.abc import Callable
from datetime import timedelta
from typing import Any, TypeVar

from densefeed.errors import ConfigError, DataError, OutageError, warn
from densefeed.extras import missing
from densefeed.storage.obstore_setup import aws_settings, import_obstore
from densefeed.storage.turns import waiting

_T = TypeVar("_T")

_PATIENCE = 60.0  # seconds for which a temporary failure is retried
# obstore raises one exception type for most statuses, and for every failed listing. But it retries
# only temporary failures, for this many seconds. So a request that fails sooner was refused.
_ROUND = 2.0
_FIRST_PAUSE = 0.05
_MOST_EARLY_FAILURES = 3  # a response that breaks off also fails early, so it is requested again
_CLIENT = {"allow_http": True, "connect_timeout": "5s", "read_timeout": "30s", "timeout": "1h"}

_PERMISSIONS = "and that they may list and read there; see docs/storage.md."
_AMAZON = f"Check your AWS credentials, {_PERMISSIONS}"
_GOOGLE = f"Check the credentials in $GOOGLE_APPLICATION_CREDENTIALS, {_PERMISSIONS}"
_AZURE = f"Check $AZURE_STORAGE_ACCOUNT_NAME and your credentials, {_PERMISSIONS}"
_WEB = "Only a public file can be read by its URL. Download it, and give its path."
_ACCESS_ADVICE = {"s3": _AMAZON, "s3a": _AMAZON, "gs": _GOOGLE, "http": _WEB, "https": _WEB}


class RefusedError(DataError):
    """The server has answered with an error, and would do so again."""


class NotFoundError(RefusedError):
    """The server has no such object."""


class _LostCredentialsError(Exception):
    """A look-up has failed to find the credentials that an earlier one found."""


class Connection:
    """A connection to one bucket or host, such as `s3://bucket`. Each process makes its client."""

    def __init__(self, url: str) -> None:
        self._url = url
        self._access_advice = _ACCESS_ADVICE.get(url.partition(":")[0], _AZURE)
        self._reached = False  # whether any request has succeeded
        self._client: Any = None
        self._outage: tuple[float, float] | None = None  # times of the first and latest failure
        self._signed: bool | None = None  # for S3, once credentials have been looked up
        self._looked_up_again = False

    def ask(self, name: str, request: Callable[[Any], _T]) -> _T:
        """Call `request(client)`, and retry after a temporary failure. Errors name `name`."""
        pause, began, early_failures = _FIRST_PAUSE, time.monotonic(), 0
        with waiting():
            while True:
                client, sent = None, began
                try:
                    client = self._connected()
                    sent = time.monotonic()
                    result = request(client)
                except ConfigError:
                    raise
                except Exception as error:
                    # This is raised outside the handler, so that no traceback shows a secret.
                    failure = self._explained(name, error, time.monotonic() - sent)
                else:
                    self._reached, self._outage = True, None
                    return result
                if isinstance(failure, NotFoundError):
                    raise failure
                if isinstance(failure, RefusedError):
                    early_failures += 1
                    if not self._reconnects(client) and early_failures >= _MOST_EARLY_FAILURES:
                        raise failure
                else:
                    early_failures = 0
                    if not (self._reached or self._outage):  # the URL may be mistyped
                        warn(f"{failure} It is tried again for {_PATIENCE:g} seconds.")
                    if self._gives_up(began):
                        raise failure
                time.sleep(pause)
                pause = min(2 * pause, _ROUND)

    def _gives_up(self, began: float) -> bool:
        """Whether to stop retrying a request that started at the time `began`.

        The time limit runs from the start of the outage, so queued requests do not each wait anew.
        """
        now = time.monotonic()
        first, latest = self._outage or (now, now)
        if now - latest >= _PATIENCE:
            first = now
        self._outage = first, now
        return now - min(first, began) > _PATIENCE

    def _reconnects(self, refused_client: Any) -> bool:
        """Whether there is a new client to try after a request was refused.

        A failed look-up of the machine's role looks the same as having no credentials. So after an
        unsigned request is refused, the credentials are looked up once more.
        """
        with _connecting:
            if self._signed is False and not self._looked_up_again:
                self._client, self._signed, self._looked_up_again = None, None, True
            return self._client is not refused_client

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
                    raise ConfigError(f"{problem}. {self._access_advice}") from None
                _connections.add(self)
            return self._client

    def _connect(self) -> Any:
        store = import_obstore()
        first, longest = timedelta(seconds=_FIRST_PAUSE), timedelta(seconds=_ROUND)
        backoff = {"init_backoff": first, "max_backoff": longest, "base": 3}
        retries = {"retry_timeout": longest, "max_retries": 1000, "backoff": backoff}
        options: dict[str, Any] = {"client_options": _CLIENT, "retry_config": retries}
        if self._access_advice == _WEB:
            return store.HTTPStore.from_url(self._url, **options)
        if self._access_advice == _AMAZON:
            settings = aws_settings(unsigned=self._signed is False)
            if self._signed and settings["skip_signature"]:
                raise _LostCredentialsError
            options |= settings | {"client_options": _CLIENT | settings["client_options"]}
            client = store.S3Store(self._url.partition("://")[2], **options)
            self._signed = not settings["skip_signature"]
            return client
        return store.from_url(self._url, **options)

    def _explained(self, name: str, error: Exception, seconds: float) -> DataError | OutageError:
        """Our error for one that obstore has raised after trying for `seconds`."""
        types = importlib.import_module("obstore.exceptions")  # a forked process has its own types
        start, answer = f"{name} cannot be read:", _answer(error)
        on_s3 = self._access_advice == _AMAZON
        # obstore reports a failure to renew the credentials as an UnauthenticatedError.
        not_renewed = self._reached and isinstance(error, types.UnauthenticatedError)
        if not_renewed or isinstance(error, _LostCredentialsError):
            return OutageError(
                f"{start} the credentials that were found earlier are no longer found or accepted."
                " Log in again or check the machine's role, and resume the run."
            )
        if isinstance(error, FileNotFoundError):
            return NotFoundError(f"{start} the server {answer}. Check the URL.")
        if isinstance(error, types.NotSupportedError):
            return RefusedError(f"{start} the server gives no ranges of a file. Download the file.")
        if isinstance(error, types.InvalidPathError):
            return RefusedError(
                f"{start} a key there has a control character, or two slashes in a row. Rename it."
            )
        if isinstance(error, types.PermissionDeniedError | types.UnauthenticatedError):
            fix = ""
        elif seconds < _ROUND:
            fix = " Check the URL, and $AWS_REGION." if on_s3 else " Check the URL."
        else:
            settings = ", and any $AWS_ENDPOINT_URL or $AWS_CA_BUNDLE" if on_s3 else ""
            return OutageError(
                f"{start} the server {answer}, also when asked again. Check the network and the"
                f" server{settings}."
            )
        if self._signed is False:
            fix += (
                " The request was unsigned, because no credentials were found or"
                " $AWS_SKIP_SIGNATURE is set."
            )
        return RefusedError(f"{start} the server {answer}.{fix} {self._access_advice}")

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_client": None, "_outage": None}


def _answer(error: Exception) -> str:
    """The server's answer, for a message. Only codes are quoted, as the rest may hold a key."""
    if codes := re.findall(r"(?<=status code: )\d{3}|(?<=<Code>)[A-Za-z]{1,40}(?=<)", str(error)):
        return f"answers {' '.join(dict.fromkeys(codes))}"
    return "gives no answer that can be used"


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
