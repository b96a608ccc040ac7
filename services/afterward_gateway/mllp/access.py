"""Who may connect over MLLP, which has no authentication of its own: an allow-list, mutual TLS, or both."""

import ssl
from ipaddress import IPv6Address, ip_address

from afterward.errors import UserError
from afterward.settings import Settings


class AccessPolicy:
    """The TLS context and allow-list of `settings`. Raises `UserError` if a TLS file cannot be used."""

    def __init__(self, settings: Settings) -> None:
        self._networks = settings.mllp_allow
        self._requires_certificate = settings.mllp_ca_file is not None
        self.tls_context = _create_tls_context(settings)

    def require_authentication(self, host: str) -> None:
        """Raise `UserError` if anyone beyond this machine could send to a listener on `host`."""
        has_allow_list = self._networks and all(network.prefixlen for network in self._networks)
        if not (_is_loopback(host) or has_allow_list or self._requires_certificate):
            raise UserError(
                f"MLLP has no authentication, so a listener on {host} needs an allow-list "
                "(AFTERWARD_MLLP_ALLOW, without a /0 network) or mutual TLS (AFTERWARD_MLLP_CA_FILE and "
                "AFTERWARD_MLLP_CERT_FILE)."
            )

    def is_allowed(self, peer_address: str) -> bool:
        """Return whether the allow-list, if there is one, includes the IP `peer_address`."""
        address = ip_address(peer_address)
        if isinstance(address, IPv6Address):
            address = address.ipv4_mapped or address
        return not self._networks or any(address in network for network in self._networks)


def _is_loopback(host: str) -> bool:
    try:
        return ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def _create_tls_context(settings: Settings) -> ssl.SSLContext | None:
    """Return the listener's TLS context, which trusts only `mllp_ca_file`, or None without a certificate."""
    if not settings.mllp_cert_file:
        if settings.mllp_ca_file or settings.mllp_key_file:
            raise UserError("TLS for MLLP needs AFTERWARD_MLLP_CERT_FILE, the listener's own certificate.")
        return None
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    variables = "AFTERWARD_MLLP_CERT_FILE and AFTERWARD_MLLP_KEY_FILE"
    try:
        # Without a password, OpenSSL would prompt for that of an encrypted key.
        context.load_cert_chain(settings.mllp_cert_file, settings.mllp_key_file, password="")
        if settings.mllp_ca_file:
            variables = "AFTERWARD_MLLP_CA_FILE"
            context.load_verify_locations(settings.mllp_ca_file)
            context.verify_mode = ssl.CERT_REQUIRED
    except OSError as error:
        raise UserError(f"Cannot load {variables} as unencrypted PEM: {error.strerror}.") from None
    return context
