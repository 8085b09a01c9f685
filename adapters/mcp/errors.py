"""How a connection to a server fails."""

from ...core.protocol.errors import ManywireError


class Disconnected(ManywireError):
    """There is no connection. The text is for the log, and holds no URL or header."""


class SessionExpired(Disconnected):
    """The server has forgotten the session, so it did not act on the request."""


class ClosedAtStart(Disconnected):
    """The server closed the connection before a protocol version was agreed."""


class NeedsOlderProtocol(ManywireError):
    """A tool tried to ask in the middle of a call, which protocol 2026-07-28 has no way to do."""


class UnknownAsker(ManywireError):
    """A server's question cannot be traced to one user's call. The text is for the server."""
