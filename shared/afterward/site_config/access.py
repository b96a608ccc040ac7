"""Authentication and authorization settings."""

from typing import Annotated
from urllib.parse import urlsplit

from pydantic import AfterValidator, Field, model_validator

from afterward.events import Pathway
from afterward.site_config.base import SitePath, SiteSection, format_suggestion


def require_https(url: str) -> str:
    """Return `url` if it uses HTTPS, or HTTP on a loopback host. Otherwise raise `ValueError`."""
    parts = urlsplit(url)
    is_loopback_http = parts.scheme == "http" and parts.hostname in ("localhost", "127.0.0.1", "::1")
    if not (is_loopback_http or (parts.scheme == "https" and parts.hostname)):
        raise ValueError(f"'{url}' must begin with https:// (http:// is for this machine only)")
    return url


def _validate_origin(url: str) -> str:
    """Return `url` without a trailing slash. Raises `ValueError` if it has a path, query or fragment."""
    parts = urlsplit(url)
    if parts.path.strip("/") or parts.query or parts.fragment:
        raise ValueError(f"'{url}' must have no path: the worklist is served at the root of its host")
    return url.rstrip("/")


SecureUrl = Annotated[str, AfterValidator(require_https)]


class Role(SiteSection):
    """Someone with several roles has each role's rights within that role's pathways and facilities."""

    pathways: list[Pathway] = Field(min_length=1)
    """The pathways whose tasks and risks the role can see. Only `conversation` shows the risk of death."""
    facilities: list[str] | None = Field(None, min_length=1)
    """The facilities that the role can see. Default: all, including patients with no known facility."""
    groups: list[str] = Field(default_factory=list)
    """Users in any of these groups at the identity provider have the role."""
    subjects: list[str] = Field(default_factory=list)
    """Users with any of these `sub` claims have the role."""
    practitioners: list[str] = Field(default_factory=list)
    """The EHR users, such as `Practitioner/7`, who have it when a CDS client with this role asks for cards.

    Without this key all of the client's users have it, but see only conversations addressed to them.
    """
    read_only: bool = False
    """The role cannot change tasks."""
    manager: bool = False
    """The role can open the manager's and the models' pages and, without `facilities`, the feed check."""
    auditor: bool = False
    """The role can read the audit trail."""


class OidcSettings(SiteSection):
    """The OpenID Connect provider. Register `PUBLIC_URL/auth/callback` there."""

    issuer: SecureUrl
    """The issuer URL, exactly as in the provider's tokens."""
    client_id: str
    """Afterward's client id at the provider."""
    client_secret_env: str | None = None
    """The environment variable that holds the client secret. Without it, Afterward is a public client."""
    scopes: tuple[str, ...] = ("openid", "profile")
    """Add the scope that makes the provider send groups, if it needs one."""
    groups_claim: str = "groups"
    """The claim that lists a person's groups. Dots select nested claims, as in `realm_access.roles`."""
    practitioner_claim: str = "fhirUser"
    """The claim that gives a person's Practitioner. Conversations addressed to it appear under "Mine"."""


class ApiClient(SiteSection):
    """A program that calls the FHIR API with a bearer token."""

    name: str
    """The client's name in the audit trail."""
    token_sha256: str = Field(pattern=r"^[0-9a-fA-F]{64}$")
    """The SHA-256 of its token in hexadecimal, so that this file holds no secret."""
    roles: list[str] = Field(min_length=1)
    """Names from `access.roles`."""


class CdsClient(SiteSection):
    """An EHR that requests CDS Hooks cards with a signed JWT."""

    issuer: str
    """The `iss` of its tokens."""
    jwks_url: SecureUrl | None = None
    """The URL of its public keys. A token with any other `jku` is rejected."""
    jwks_file: SitePath | None = None
    """Its public keys as a JWK Set, in place of `jwks_url`."""
    roles: list[str] = Field(min_length=1)
    """The roles that limit what any of its users can see."""

    @model_validator(mode="after")
    def _validate_key_source(self) -> CdsClient:
        if (self.jwks_url is None) == (self.jwks_file is None):
            raise ValueError("give one of 'jwks_url' and 'jwks_file'")
        return self


class AccessSettings(SiteSection):
    """If this section is empty, only the local token grants access."""

    public_url: Annotated[SecureUrl, AfterValidator(_validate_origin)] | None = None
    """The address at which people and EHRs reach the worklist. `oidc` and `cds_clients` need it."""
    session_hours: float = Field(12, gt=0, le=24 * 7)
    """The maximum duration of a session."""
    idle_minutes: float = Field(60, ge=1)
    """The idle timeout of an OpenID Connect session. Live updates do not count as activity."""
    oidc: OidcSettings | None = None
    roles: dict[str, Role] = Field(default_factory=dict)
    """Roles by name."""
    facility_names: dict[str, str] = Field(default_factory=dict)
    """Display names of facilities, by the ids that roles and teams use."""
    machines: list[ApiClient] = Field(default_factory=list)
    cds_clients: list[CdsClient] = Field(default_factory=list)

    @property
    def uses_https(self) -> bool:
        return (self.public_url or "").lower().startswith("https://")

    @model_validator(mode="after")
    def _validate_consistency(self) -> AccessSettings:
        """Raise `ValueError` for a missing `public_url`, an undefined role or a duplicate client."""
        if (self.oidc or self.cds_clients) and not self.public_url:
            raise ValueError("'oidc' and 'cds_clients' need 'public_url'")
        if self.oidc and not any(role.groups or role.subjects for role in self.roles.values()):
            raise ValueError("nobody could sign in: give a role 'groups' or 'subjects'")
        clients: list[ApiClient | CdsClient] = [*self.machines, *self.cds_clients]
        for name in (name for client in clients for name in client.roles if name not in self.roles):
            hint = format_suggestion(name, list(self.roles)) or "add it under [access.roles]"
            raise ValueError(f"there is no role '{name}': {hint}")
        for description, keys in (
            ("machines share a name", [machine.name for machine in self.machines]),
            ("machines share a token", [machine.token_sha256.lower() for machine in self.machines]),
            ("CDS clients share an issuer", [client.issuer for client in self.cds_clients]),
        ):
            if len(set(keys)) < len(keys):
                raise ValueError(f"two {description}")
        return self
