"""The connection: where the daemon is, and what every call needs."""
# ruff: noqa: ANN401 (an interceptor sees every type of message)

import ipaddress
import os
import time
import uuid
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import urlsplit

import grpc
from google.rpc.error_details_pb2 import ErrorInfo  # type: ignore[import-untyped]
from google.rpc.status_pb2 import Status  # type: ignore[import-untyped]

_RETRY_SECONDS = (0.1, 0.5, 2.0)
_ANY_SIZE = ("grpc.max_receive_message_length", -1)


class Problem(Exception):
    """A refusal or a failure. `reason` is a fixed word such as `lease-expired`, and `hint` says what to do next."""

    def __init__(self, code: grpc.StatusCode, message: str, reason: str = "", hint: str = "") -> None:
        super().__init__(f"{message} ({hint})" if hint else message)
        self.code, self.reason, self.hint = code, reason, hint


def connect(address: str | None, token: str | None) -> grpc.Channel:
    address, token = address or os.environ.get("TIANWEN_ADDR"), token or os.environ.get("TIANWEN_TOKEN")
    if address and not token:
        raise ValueError("a daemon at an address needs a token, or TIANWEN_TOKEN")
    if address and token:
        return grpc.intercept_channel(_remote(address), _Calls(token))

    data = Path(os.environ.get("XDG_DATA_HOME") or Path.home() / ".local/share")
    home = Path(os.environ.get("TIANWEN_HOME") or data / "tianwen")
    socket = (home / "daemon.sock").resolve()
    if not socket.exists():
        raise Problem(grpc.StatusCode.UNAVAILABLE, f"no daemon runs in {home}", hint="run: tianwen daemon start")
    # By default the authority would be the socket's path, which is no valid one.
    channel = grpc.insecure_channel(f"unix:{socket}", [_ANY_SIZE, ("grpc.default_authority", "localhost")])
    return grpc.intercept_channel(channel, _Calls(token or (home / "token").read_text().strip()))


def _remote(address: str) -> grpc.Channel:
    """The token travels unencrypted only on loopback."""
    url = urlsplit(address if "://" in address else f"//{address}")
    if url.scheme != "https" and _is_loopback(url.hostname or ""):
        return grpc.insecure_channel(url.netloc, [_ANY_SIZE, ("grpc.enable_http_proxy", 0)])
    if url.scheme == "http":
        raise ValueError(f"{address} is no loopback address; write https:// instead")
    authority = os.environ.get("TIANWEN_CA_CERT")
    trust = grpc.ssl_channel_credentials(Path(authority).read_bytes() if authority else None)
    return grpc.secure_channel(url.netloc, trust, [_ANY_SIZE])


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


class _Details(NamedTuple):
    method: str
    timeout: float | None
    metadata: list[tuple[str, str | bytes]]


class _Calls(grpc.UnaryUnaryClientInterceptor, grpc.UnaryStreamClientInterceptor):
    def __init__(self, token: str) -> None:
        self._header = ("authorization", f"Bearer {token}")

    def intercept_unary_stream(self, send: Callable[..., Any], call: grpc.ClientCallDetails, request: Any) -> Any:
        return send(_Details(call.method, call.timeout, [*(call.metadata or ()), self._header]), request)

    def intercept_unary_unary(self, send: Callable[..., Any], call: grpc.ClientCallDetails, request: Any) -> Any:
        """Gives a write its idempotency key, which makes it safe to send again."""
        if getattr(request, "idempotency_key", None) == "":
            given, request = request, type(request)(idempotency_key=uuid.uuid4().hex)
            request.MergeFrom(given)
        answer = self.intercept_unary_stream(send, call, request)
        for seconds in _RETRY_SECONDS:
            if answer.code() == grpc.StatusCode.UNAVAILABLE:
                time.sleep(seconds)
                answer = self.intercept_unary_stream(send, call, request)
        if answer.code() == grpc.StatusCode.OK:
            return answer
        info = ErrorInfo()
        for detail in Status.FromString(
            dict(answer.trailing_metadata() or ()).get("grpc-status-details-bin", b"")
        ).details:
            detail.Unpack(info)
        raise Problem(answer.code(), answer.details(), info.reason, info.metadata.get("hint", ""))
