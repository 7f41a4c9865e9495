"""HTTP requests that end on time, and whose errors show neither an address nor a secret."""

import socket
import ssl
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import requests
from requests.adapters import HTTPAdapter

from dicom_io.network.deadline import Deadline
from dicom_io.network.errors import PeerError

FAILURES: dict[type[Exception], str] = {
    requests.exceptions.SSLError: (
        "failed the TLS handshake. Its certificate must be in date and name its host. "
        "If your own certificate authority signed it, set `authority`."
    ),
    requests.exceptions.ProxyError: "cannot be reached through the proxy.",
    requests.Timeout: "did not answer in time.",
    requests.ConnectionError: "cannot be reached, or the connection broke.",
}


@dataclass(frozen=True)
class Http:
    # It begins each error message.
    who: str
    timeout_s: float
    # It is trusted besides the public authorities.
    authority: Path | None = None

    @contextmanager
    def request(self, method: str, url: str, deadline: Deadline | None, **options: Any) -> Iterator[requests.Response]:
        """The answer's body is read within the block. Only a GET follows redirects."""
        adapter = _Adapter(deadline, _trusting(self.authority) if self.authority else None)
        options |= {"timeout": self.timeout_s, "allow_redirects": method == "GET", "stream": True}
        try:
            if not options.get("auth") and any(credentials := requests.utils.get_auth_from_url(url)):
                # Left to itself, requests encodes them as Latin-1.
                options["auth"] = tuple(part.encode() for part in credentials)
            with requests.Session() as session, deadline or nullcontext():
                session.mount("http://", adapter)
                session.mount("https://", adapter)
                with session.request(method, url, **options) as reply:
                    yield reply
        except (requests.RequestException, ValueError) as error:
            known = (words for kind, words in FAILURES.items() if isinstance(error, kind))
            raise PeerError(f"{self.who} {next(known, f'gave no usable answer ({type(error).__name__}).')}") from error
        finally:
            # An answer that was cut off may look whole.
            if deadline and deadline.has_passed:
                raise PeerError(f"{self.who} did not finish its answer within {deadline.limit_s:g} s.")


class _Adapter(HTTPAdapter):
    def __init__(self, deadline: Deadline | None, tls: ssl.SSLContext | None) -> None:
        super().__init__()
        self.deadline, self.tls = deadline, tls

    def build_connection_pool_key_attributes(self, *arguments: Any, **options: Any) -> Any:
        host, pool = super().build_connection_pool_key_attributes(*arguments, **options)
        return host, {**pool, "ssl_context": self.tls} if self.tls else pool

    def get_connection_with_tls_context(self, *arguments: Any, **options: Any) -> Any:
        pool: Any = super().get_connection_with_tls_context(*arguments, **options)
        deadline, plain = self.deadline, type(pool).ConnectionCls

        class Watched(plain):  # type: ignore[valid-type,misc]
            def _new_conn(self) -> socket.socket:
                connection: socket.socket = super()._new_conn()
                if deadline:
                    deadline.watch(connection)
                return connection

        pool.ConnectionCls = Watched
        return pool


def _trusting(authority: Path) -> ssl.SSLContext:
    """Windows exports certificates as DER, and its editors may save PEM as UTF-16 or with a byte order mark."""
    try:
        content = authority.read_bytes()
        as_text = content.replace(b"\0", b"").decode("ascii", "ignore")
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        context.load_verify_locations(cadata=as_text if "-----BEGIN" in as_text else content)
    except (ssl.SSLError, ValueError) as error:
        raise PeerError(f"The authority {authority} holds no certificate in PEM or DER form.") from error
    except OSError as error:
        raise PeerError(f"Cannot read the authority {authority}: {error.strerror}.") from error
    # The file may hold the authority that issued the certificate, without the root above it.
    context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
    return context
