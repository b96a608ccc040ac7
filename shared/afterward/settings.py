"""Process settings from the `AFTERWARD_*` environment variables. The site file has all others."""

import re
import time
from ipaddress import IPv4Network, IPv6Network, ip_network
from pathlib import Path
from typing import Annotated, Literal, Self
from urllib.parse import urlsplit

from msgspec import json
from pydantic import AwareDatetime, Field, SecretStr, ValidationError, field_validator, model_validator
from pydantic_settings import BaseSettings, NoDecode, SettingsConfigDict

from afterward.errors import UserError, get_validation_message
from afterward.timestamps import Clock

ENVIRONMENT_PREFIX = "AFTERWARD_"
DEFAULT_PORT = 8750

TOKEN_FILE = "token"
URL_FILE = "url"
"""The embedded server writes these two files to its data directory, for other commands to read."""


class Settings(BaseSettings):
    model_config = SettingsConfigDict(
        env_prefix=ENVIRONMENT_PREFIX, env_ignore_empty=True, use_attribute_docstrings=True, frozen=True
    )

    data: Path = Path(".afterward")
    """The data directory of the embedded server."""
    models: Path | None = None
    """The model directory. Embedded, the default is `models` in the data directory."""
    host: str = "127.0.0.1"
    """The address that a single service listens on. The embedded server always listens on loopback."""
    port: int = Field(DEFAULT_PORT, ge=0, le=65535)
    """The port for pages, ingest, health and metrics. 0 selects a free port."""
    url: str | None = None
    """The gateway's URL, for `send`. Default: the embedded server that uses the data directory."""
    token: SecretStr | None = Field(None, min_length=16)
    """The bearer token for `/ingest` and `send`, of 16 characters or more. Embedded, generated if unset."""
    previous_token: SecretStr | None = Field(None, min_length=16)
    """A second token that the gateway accepts, during token rotation."""
    worklist_token: SecretStr | None = Field(None, min_length=16)
    """A token for trials of a separate worklist service. Unset, users must log in through the provider."""
    now: AwareDatetime | None = None
    """A fixed current time, for tests and rehearsals, such as `2025-06-01T00:00:00Z`."""

    mllp_port: int | None = Field(None, ge=0, le=65535)
    """The port of the MLLP listener for HL7 v2, usually 2575. Unset, there is no listener."""
    mllp_host: str | None = None
    """The address of the MLLP listener. Default: that of the HTTP server."""
    mllp_allow: Annotated[tuple[IPv4Network | IPv6Network, ...] | None, NoDecode] = None
    """The addresses and networks that may connect over MLLP, such as `10.1.2.3,10.4.0.0/24`."""
    mllp_cert_file: Path | None = None
    """The MLLP listener's PEM certificate, which enables TLS."""
    mllp_key_file: Path | None = None
    """That certificate's PEM key, unless the certificate file includes it."""
    mllp_ca_file: Path | None = None
    """The PEM file of the CA that signs MLLP senders' certificates, which enables mutual TLS."""
    mllp_ack_mode: Literal["requested", "original"] = "requested"
    """`requested` acknowledges as MSH-15 and MSH-16 ask. `original` always sends one `AA` or `AE`."""
    mllp_max_frame_bytes: int = Field(16 * 2**20, ge=1024, le=16 * 2**20)
    """A larger MLLP frame is rejected."""
    mllp_idle_seconds: float = Field(86_400, gt=0)
    """An MLLP connection that completes no frame for this long is closed."""
    mllp_max_connections: int = Field(32, ge=1, le=512)
    """At this many MLLP connections, a new one replaces the one that has been idle longest."""

    kafka_servers: str | None = None
    """Bootstrap servers, as `host:port,host:port`."""
    kafka_prefix: str = Field("", pattern=r"^[A-Za-z0-9._-]*$")
    """A prefix for every topic, consumer group and Redis key, so that installations can share servers."""
    kafka_security_protocol: Literal["PLAINTEXT", "SSL", "SASL_PLAINTEXT", "SASL_SSL"] = "PLAINTEXT"
    """The security protocol of Kafka connections."""
    kafka_sasl_mechanism: Literal["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512", "OAUTHBEARER"] = "SCRAM-SHA-512"
    """The authentication mechanism, with a SASL protocol."""
    kafka_username: str | None = None
    """The SASL user. With `OAUTHBEARER`, the OAuth client id."""
    kafka_password: SecretStr | None = None
    """The SASL password. With `OAUTHBEARER`, the OAuth client secret."""
    kafka_oauth_token_url: str | None = None
    """With `OAUTHBEARER`, the token endpoint for the client credentials grant."""
    kafka_oauth_scope: str | None = None
    """The scope to request from that endpoint."""
    kafka_oauth_ca_file: Path | None = None
    """The PEM file of the CA that signed that endpoint's certificate. Default: the system's trust store."""
    kafka_ca_file: Path | None = None
    """The PEM file of the CA that signed the brokers' certificates. Default: the system's trust store."""
    kafka_cert_file: Path | None = None
    """A PEM client certificate, for mutual TLS."""
    kafka_key_file: Path | None = None
    """The client certificate's PEM key."""
    kafka_partitions: int = Field(6, ge=1)
    """The number of partitions of each topic that Afterward creates."""
    kafka_replicas: int | None = Field(None, ge=1)
    """The replication factor of each topic that Afterward creates. Default: 3, or the number of brokers."""
    kafka_compression: Literal["none", "gzip", "snappy", "lz4", "zstd"] | None = None
    """The codec of published messages. Default: `lz4` for the services, `none` for `send`."""
    kafka_max_message_bytes: int = Field(17 * 2**20, ge=2**18, le=17 * 2**20)
    """The topics' `max.message.bytes`. A message that is larger before compression is dead-lettered."""
    kafka_properties: Annotated[dict[str, SecretStr] | None, NoDecode] = None
    """Further librdkafka properties, as `name=value;name=value` or as a JSON object."""
    redis_url: SecretStr | None = None
    """The state store, such as `rediss://:PASSWORD@host:6379/0?ssl_ca_certs=ca.pem`."""
    database_url: SecretStr | None = None
    """The SQL database, such as `postgresql://user:PASSWORD@host/afterward?sslmode=verify-full`."""

    runtime: Literal["native", "faust"] = "native"
    """The Kafka consumer runtime of the services. `faust` needs the extra of that name."""
    takeover_seconds: float = Field(30, ge=1, le=300)
    """The timeout before others take over an unresponsive instance's work. Kafka's default minimum is 6."""
    dead_letter_limit: int = Field(10_000, ge=1)
    """A service stops rather than dead-letter more than this many consecutive messages."""

    @field_validator("mllp_allow", mode="before")
    @classmethod
    def _parse_networks(cls, value: object) -> object:
        """Parse a list of addresses and networks that commas or spaces separate."""
        return tuple(map(ip_network, value.replace(",", " ").split())) if isinstance(value, str) else value

    @field_validator("kafka_properties", mode="before")
    @classmethod
    def _parse_properties(cls, value: object) -> object:
        """Parse a JSON object, or `name=value` pairs that semicolons or newlines separate.

        Errors quote no input, which may contain a password.
        """
        if not isinstance(value, str):
            return value
        if value.lstrip().startswith("{"):
            decoded = json.decode(value, type=dict[str, str | bool | int | float])
            return {
                name: item if isinstance(item, str) else json.encode(item).decode()
                for name, item in decoded.items()
            }
        pairs = [pair.partition("=") for pair in re.split(r"[;\n]", value) if pair.strip()]
        if not all(separator for _, separator, _ in pairs):
            raise ValueError("expected `name=value;name=value`, or a JSON object if a value contains `;`")
        return {name.strip(): item.strip() for name, _, item in pairs}

    @model_validator(mode="after")
    def _validate_kafka_oauth(self) -> Self:
        """Raise `ValueError` if the OAuth settings are incomplete, or would send the secret unencrypted."""
        uses_oauth = self.kafka_sasl_mechanism == "OAUTHBEARER"
        if not (
            uses_oauth or self.kafka_oauth_token_url or self.kafka_oauth_scope or self.kafka_oauth_ca_file
        ):
            return self
        if not (
            uses_oauth and self.kafka_oauth_token_url and self.kafka_security_protocol.startswith("SASL")
        ):
            raise ValueError(
                f"OAuth needs {ENVIRONMENT_PREFIX}KAFKA_SASL_MECHANISM=OAUTHBEARER, "
                f"{ENVIRONMENT_PREFIX}KAFKA_OAUTH_TOKEN_URL and "
                f"{ENVIRONMENT_PREFIX}KAFKA_SECURITY_PROTOCOL=SASL_SSL"
            )
        url = urlsplit(self.kafka_oauth_token_url)
        is_loopback = url.scheme == "http" and url.hostname in ("localhost", "127.0.0.1", "::1")
        if "@" in url.netloc or not url.hostname or not (url.scheme == "https" or is_loopback):
            raise ValueError(
                f"{ENVIRONMENT_PREFIX}KAFKA_OAUTH_TOKEN_URL must start with https:// and contain no password"
            )
        if self.kafka_oauth_ca_file and not self.kafka_oauth_ca_file.is_file():
            raise ValueError(f"there is no certificate file {self.kafka_oauth_ca_file}")
        return self

    @model_validator(mode="after")
    def _validate_kafka_credentials(self) -> Self:
        """Raise `ValueError` if the Kafka credentials do not fit the protocol, or a file is missing."""
        uses_sasl = self.kafka_security_protocol.startswith("SASL")
        if uses_sasl and not (self.kafka_username and self.kafka_password):
            raise ValueError(
                f"SASL needs {ENVIRONMENT_PREFIX}KAFKA_USERNAME and {ENVIRONMENT_PREFIX}KAFKA_PASSWORD"
            )
        if self.kafka_password and not uses_sasl:
            raise ValueError(f"a Kafka password needs {ENVIRONMENT_PREFIX}KAFKA_SECURITY_PROTOCOL=SASL_SSL")
        files = [file for file in (self.kafka_ca_file, self.kafka_cert_file, self.kafka_key_file) if file]
        if files and not self.kafka_security_protocol.endswith("SSL"):
            raise ValueError(
                f"Kafka certificates need {ENVIRONMENT_PREFIX}KAFKA_SECURITY_PROTOCOL=SSL or SASL_SSL"
            )
        for file in files:
            if not file.is_file():
                raise ValueError(f"there is no certificate file {file}")
        return self

    @property
    def clock(self) -> Clock:
        return self.now.timestamp if self.now else time.time

    def get_required(self, name: str) -> str:
        """Return the setting `name` as text, revealing a secret. Raises `UserError` if it is unset."""
        value = getattr(self, name)
        if value is None:
            raise UserError(
                f"Set {ENVIRONMENT_PREFIX}{name.upper()}. {Settings.model_fields[name].description}"
            )
        return value.get_secret_value() if isinstance(value, SecretStr) else str(value)

    def require_model_directory(self) -> None:
        """Raise `UserError` if `models` is set but is not a directory, which must not pass for an empty
        one.
        """
        if self.models and not self.models.is_dir():
            raise UserError(
                f"There is no model directory {self.models}. Create it, even if it stays empty for now, "
                "or give --models."
            )

    def get_gateway_credentials(self) -> tuple[str, str]:
        """Return the base URL and token of the running gateway. Raises `UserError` if there is none."""
        if self.url:
            # The embedded server's token is never sent to another address.
            return self.url.rstrip("/"), self.get_required("token")
        try:
            url = (self.data / URL_FILE).read_text(encoding="utf-8")
            if self.token:
                return url, self.token.get_secret_value()
            return url, (self.data / TOKEN_FILE).read_text(encoding="utf-8").strip()
        except FileNotFoundError:
            raise UserError(
                f"No server is running on {self.data}. Start `afterward serve`, or name a running one with "
                f"{ENVIRONMENT_PREFIX}DATA, or with {ENVIRONMENT_PREFIX}URL and {ENVIRONMENT_PREFIX}TOKEN."
            ) from None


def load_settings(**options: object) -> Settings:
    """Return the environment's settings, overridden by the command-line `options` that are not None.

    Raises `UserError`, naming each invalid variable.
    """
    overrides = {name: value for name, value in options.items() if value is not None}
    try:
        return Settings(**overrides)  # type: ignore[arg-type]
    except ValidationError as error:
        messages = []
        for details in error.errors():
            prefix = f"{ENVIRONMENT_PREFIX}{str(details['loc'][0]).upper()}: " if details["loc"] else ""
            messages.append(prefix + get_validation_message(details))
        raise UserError(f"The settings cannot be used: {'; '.join(messages)}.") from None
