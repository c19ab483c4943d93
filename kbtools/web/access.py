"""Decide which requests the web API answers, by their Host and Origin headers."""

import ipaddress
import re
import socket
from collections.abc import Sequence

from kbtools.console.messages import argument
from kbtools.errors import BadInput
from kbtools.runtime.config import comma_separated

LOOPBACK = "127.0.0.1"
LOCAL_NAMES = (LOOPBACK, "localhost")
PRIVATE_SUFFIXES = (".local", ".internal", ".home.arpa")  # reserved, so nobody can register a name under them

_AUTHORITY = r"(?P<name>\[[0-9a-f:.]+\]|[a-z0-9_.-]+)(?::(?P<port>[0-9]+))?"
_HOST = re.compile(_AUTHORITY)
_ORIGIN = re.compile(rf"(?P<scheme>[a-z][a-z0-9+.-]*)://{_AUTHORITY}/?")
_DEFAULT_PORTS = {"http": "80", "https": "443"}


class Access:
    """Where the server listens, and who may call it from a browser.

    A page on another site could read a private graph through its visitor's browser: directly, which the Origin header
    shows, or by pointing its own domain name at the server (DNS rebinding), which the Host header shows.

    Args:
        host: The address to listen on.
        origins: The sites whose scripts may read the replies.
        host_names: Public domain names that stand for this server.

    Attributes:
        is_shared: Whether it listens on any address but the default one.
    """

    def __init__(
        self, host: str = LOOPBACK, origins: str | Sequence[str] = (), host_names: str | Sequence[str] = ()
    ) -> None:
        host = host.strip().strip("[]").lower()
        if not _is_ip_address(host) and not re.fullmatch(r"[a-z0-9_.-]+", host):
            raise BadInput(f"{argument('host')} must be an address with no port, such as 0.0.0.0, not {host!r}.")
        self.is_shared = host not in LOCAL_NAMES
        self.host = host if self.is_shared else LOOPBACK
        self.origins = [_parse_origin(origin) for origin in comma_separated(origins)]
        self._names = {*LOCAL_NAMES, *map(_parse_host_name, comma_separated(host_names))}
        if self.is_shared:
            self._names |= {host, socket.gethostname().lower()}

    def refusal(self, host: str, origin: str | None) -> tuple[int, str] | None:
        """Return the status and the message with which to refuse a request that has these headers, or None."""
        match = _HOST.fullmatch(host.lower())
        if not match or not self._is_own_name(match["name"].rstrip(".")):
            return 400, f"This server is not known as {host!r}. Start it with {argument('allow_hosts', 'NAME')}."
        if origin is not None and origin not in (f"http://{host}", f"https://{host}", *self.origins):
            return 403, f"The site {origin!r} is refused. Start the server with {argument('allow_origins', 'URL')}."
        return None

    def _is_own_name(self, name: str) -> bool:
        if name in self._names:
            return True
        is_private = "." not in name or name.endswith(PRIVATE_SUFFIXES)
        return self.is_shared and (is_private or _is_ip_address(name))


def _is_ip_address(name: str) -> bool:
    try:
        ipaddress.ip_address(name)
    except ValueError:
        return False
    return True


def _parse_origin(text: str) -> str:
    """Spell an origin as browsers send it."""
    match = _ORIGIN.fullmatch(text.lower())
    if not match:
        example = argument("allow_origins", "https://app.example.org")
        raise BadInput(f"{text!r} is not an origin. Name each site with no path or wildcard, as in {example}.")
    has_port = match["port"] not in (None, _DEFAULT_PORTS.get(match["scheme"]))
    return f"{match['scheme']}://{match['name']}" + (f":{match['port']}" if has_port else "")


def _parse_host_name(text: str) -> str:
    match = _HOST.fullmatch(text.lower()) or _ORIGIN.fullmatch(text.lower())
    if not match:
        example = argument("allow_hosts", "kb.example.org")
        raise BadInput(f"{text!r} is not a host name. Name each one with no wildcard, as in {example}.")
    return match["name"].rstrip(".")
