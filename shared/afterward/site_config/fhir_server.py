"""The address and credentials of one of the site's FHIR servers."""

from typing import Annotated, Literal, Self
from urllib.parse import urlsplit

from pydantic import AfterValidator, model_validator

from afterward.site_config.access import SecureUrl
from afterward.site_config.base import SitePath, SiteSection

_DEFAULT_PORTS = {"http": 80, "https": 443}


def _parse_origin(url: str) -> tuple[str, str | None, int | None] | None:
    """Return the scheme, host and port of `url`, or None if it is malformed or has credentials."""
    try:
        parts = urlsplit(url)
        port = parts.port or _DEFAULT_PORTS.get(parts.scheme)
    except ValueError:
        return None
    return None if "@" in parts.netloc or not url.isprintable() else (parts.scheme, parts.hostname, port)


def _validate_base_url(url: str) -> str:
    """Return the FHIR base `url` without a trailing slash. Raises `ValueError` if it is not a plain URL."""
    if not _parse_origin(url) or "?" in url or "#" in url:
        raise ValueError("it must be a plain address such as https://host/fhir, with no password or query")
    return url.rstrip("/")


BaseUrl = Annotated[SecureUrl, AfterValidator(_validate_base_url)]


class FhirServerSettings(SiteSection):
    url: BaseUrl
    """The server's FHIR R4 base URL."""
    other_urls: tuple[BaseUrl, ...] = ()
    """Other addresses that its links and redirects may lead to, such as the store of its export files."""
    ca_file: SitePath | None = None
    """The PEM file of the CA that signed its certificate. Default: the system's trust store."""
    token_env: str | None = None
    """The environment variable that holds a fixed bearer token."""
    client_id: str | None = None
    """Afterward's client id, for SMART Backend Services or with a client secret."""
    client_secret_env: str | None = None
    """The environment variable that holds an OAuth client secret, instead of a private key."""
    client_secret_method: Literal["basic", "post"] = "basic"
    """How the secret is sent to the token endpoint: with HTTP Basic authentication, or in the form."""
    private_key_file: SitePath | None = None
    """Afterward's private RSA or P-384 key, as PEM."""
    key_id: str | None = None
    """That key's `kid`, as registered with the server."""
    token_url: SecureUrl | None = None
    """Default: the token endpoint in its `.well-known/smart-configuration`."""
    scope: str | None = None
    """The scopes to request. Default: the `system/` scopes that the work needs."""

    @model_validator(mode="after")
    def _validate_credentials(self) -> Self:
        smart_settings = (self.client_id, self.private_key_file, self.key_id)
        if self.client_secret_env:
            if not self.client_id or self.private_key_file or self.key_id:
                raise ValueError(
                    "`client_secret_env` needs `client_id`, and no `private_key_file` or `key_id`"
                )
        elif (any(smart_settings) or self.token_url or self.scope) and not all(smart_settings):
            raise ValueError(
                "OAuth needs `client_id`, with either `private_key_file` and `key_id`, or `client_secret_env`"
            )
        if self.token_env and self.client_id:
            raise ValueError("give `token_env` or `client_id`, not both")
        return self

    def is_trusted_url(self, url: str) -> bool:
        """Return whether `url` has the server's own origin, or is under one of `other_urls`."""
        origin = _parse_origin(url)
        return origin == _parse_origin(self.url) or any(
            origin == _parse_origin(other_url)
            and f"{urlsplit(url).path}/".startswith(f"{urlsplit(other_url).path}/")
            for other_url in self.other_urls
        )
