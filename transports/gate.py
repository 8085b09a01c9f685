"""The checks that come before any chat: which page is asking, through which name, and for whom."""

import functools
import ipaddress
from collections.abc import Callable, Collection, Iterable, Mapping
from typing import TYPE_CHECKING, Any
from urllib.parse import quote, unquote, urlsplit

import attrs

from ..core.chats.access import Authenticate, Credentials, identify
from ..core.engine.turn import User
from ..core.protocol.errors import Forbidden, Unauthenticated, UsageError
from ..core.runs.orchestrator import Orchestrator
from .retries import SpentRequests

if TYPE_CHECKING:
    from .quotas import Quotas

_LOOPBACK = ("localhost", "127.0.0.1", "::1")
_EXPECTED = "manywire-expected-user"


def _read_origins(origins: Collection[str]) -> frozenset[str]:
    read: set[str] = set()
    for origin in [origins] if isinstance(origins, str) else origins:
        url = urlsplit(origin.strip().lower())
        if not (url.scheme and url.netloc) or "*" in origin:
            raise UsageError(
                f"An origin is a scheme and a host, such as http://localhost:5173, not {origin!r}."
            )
        default_port = {"http": ":80", "https": ":443"}.get(url.scheme, "")
        read.add(f"{url.scheme}://{url.netloc.removesuffix(default_port)}")
    return frozenset(read)


def _read_hosts(hosts: Collection[str] | None) -> frozenset[str] | None:
    if hosts is None:
        return None
    # People paste a whole URL as often as a name.
    names = [hosts] if isinstance(hosts, str) else hosts
    return frozenset(_hostname(name.strip().lower().split("://")[-1].rstrip("/")) for name in names)


def _check_auth(_: object, __: object, auth: object) -> None:
    if not callable(auth):
        raise TypeError("auth is a function that gives the User behind some Credentials, or None.")


@attrs.frozen
class Gate:
    """What the network transports need to let a request in.

    A browser's request must come from the server's own origin or one of `origins`. If `hosts` is
    given, `Host` must be one of them, `localhost` or an address, which defeats DNS rebinding.
    """

    chats: Callable[[], Orchestrator]
    auth: Authenticate = attrs.field(validator=_check_auth)
    origins: frozenset[str] = attrs.field(default=frozenset[str](), converter=_read_origins)
    hosts: frozenset[str] | None = attrs.field(default=None, converter=_read_hosts)

    @functools.cached_property
    def quotas(self) -> "Quotas":
        """What each user of this server has open, and has on the way in and out."""
        from .quotas import Quotas  # It loads pydantic, which a sidecar's start does without.

        return Quotas(self.chats().limits)

    @functools.cached_property
    def spent_requests(self) -> SpentRequests:
        """The requests to this server whose retries are refused."""
        return SpentRequests()

    def check(self, headers: Mapping[str, str]) -> None:
        """Raise `Forbidden` for a foreign `Host` or `Origin`."""
        host = headers.get("host", "").lower()
        if self.hosts is not None and not _is_known(_hostname(host), self.hosts):
            raise Forbidden("This Host is not allowed. List it in hosts, or with --allow-host.")
        if not _is_same_origin(headers) and headers["origin"].lower() not in self.origins:
            raise Forbidden("This Origin is not allowed. List it in origins, or with --origin.")

    async def identify(self, credentials: Credentials) -> User:
        """Return the user, or raise a `Refusal`.

        A cookie can change under an open page, so a request may name the user that it is meant for.
        """
        user = await identify(self.auth, credentials, self.chats().limits)
        expected = credentials.frame_headers.get(_EXPECTED, credentials.headers.get(_EXPECTED))
        if expected is not None and unquote(expected) != user.id:
            raise Unauthenticated("Another user is signed in now.")
        return user


def read_headers(pairs: Iterable[tuple[str, str]]) -> dict[str, str]:
    """Return headers by lower-case name, with repeated ones joined."""
    headers: dict[str, str] = {}
    for name, value in pairs:
        name = name.lower()
        separator = "; " if name == "cookie" else ", "
        headers[name] = f"{headers[name]}{separator}{value}" if name in headers else value
    return headers


def asgi_credentials(scope: Mapping[str, Any]) -> Credentials:
    """Return the credentials of an ASGI request or handshake."""
    pairs = ((name.decode("latin-1"), value.decode("latin-1")) for name, value in scope["headers"])
    return Credentials(read_headers(pairs), scope)


def link_base(credentials: Credentials) -> str:
    """Return what goes before the path of a link for this request, or for this socket's frames.

    That is the prefix under which the app is mounted. A page on another origin would resolve a
    path against itself, so it gets the server's scheme and host too. A server that has no HTTP
    routes has no base, and its clients fetch files by frame.
    """
    headers, scope = credentials.headers, credentials.scope
    prefix, host = quote(scope.get("root_path", "").rstrip("/")), headers.get("host", "")
    if not scope or _is_same_origin(headers):
        return prefix
    is_secure = (
        scope.get("scheme") in ("https", "wss")
        or headers.get("x-forwarded-proto", "").startswith("https")
        # Behind a proxy that does not say so. A secure page can reach nothing else.
        or (headers["origin"].startswith("https:") and _hostname(host) not in _LOOPBACK)
    )
    return f"{'https' if is_secure else 'http'}://{host}{prefix}"


def _is_same_origin(headers: Mapping[str, str]) -> bool:
    """Whether a request comes from one of the server's own pages, or from no page."""
    # Sec-Fetch-Site covers a proxy that rewrites Host. A page cannot set it.
    if "origin" not in headers or headers.get("sec-fetch-site") == "same-origin":
        return True
    return headers["origin"].lower().partition("://")[2] == headers.get("host", "").lower()


def _hostname(host: str) -> str:
    return host[1:].partition("]")[0] if host.startswith("[") else host.partition(":")[0]


@functools.lru_cache(maxsize=16)
def _is_known(name: str, hosts: frozenset[str]) -> bool:
    if name == "localhost" or name in hosts:
        return True
    try:
        ipaddress.ip_address(name)
    except ValueError:
        return False
    return True
