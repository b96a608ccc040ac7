import gzip
import time
from base64 import b64encode
from urllib.parse import parse_qsl

import jwt
import pytest
from cryptography.hazmat.primitives.asymmetric import ec, rsa
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat
from pydantic import ValidationError

from afterward.errors import UserError
from afterward.fhir.client.client import FhirClient
from afterward.fhir.client.responses import HttpTransientError
from afterward.retry import Backoff
from afterward.site_config.fhir_server import FhirServerSettings
from afterward.site_config.sources import SourceSettings
from afterward_gateway.sources.bulk import BulkExport
from afterward_gateway.sources.polling import SearchPoller
from tests.support.gateway_builders import build_bundle
from tests.support.stub_http_server import StubResponse


def create_client(server, **settings):
    return FhirClient(FhirServerSettings(url=server.url, **settings), "system/Patient.read")


def configure_smart_auth(server, directory, key=None, expires_in=300):
    """Script SMART discovery and two tokens on `server`, and return the client settings that use them."""
    key = key or ec.generate_private_key(ec.SECP384R1())
    (directory / "key.pem").write_bytes(key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption()))
    server.set_responses(
        "/fhir/.well-known/smart-configuration", {"token_endpoint": f"{server.origin}/token"}
    )
    server.set_responses(
        "/token", *({"access_token": name, "expires_in": expires_in} for name in ("first", "second"))
    )
    server.set_responses("/fhir/Patient", {})
    return {"client_id": "afterward", "key_id": "k1", "private_key_file": directory / "key.pem"}


def get_authorization_headers(server, path="/fhir/Patient"):
    return [call.headers["Authorization"] for call in server.get_requests(path)]


@pytest.mark.parametrize("algorithm", ["RS384", "ES384"])
def test_the_client_authenticates_once_with_a_smart_assertion(server, tmp_path, algorithm):
    key = (
        rsa.generate_private_key(65537, 2048)
        if algorithm == "RS384"
        else ec.generate_private_key(ec.SECP384R1())
    )
    with create_client(server, **configure_smart_auth(server, tmp_path, key)) as client:
        client.request("GET", "Patient")
        client.request("GET", "Patient")
    (call,) = server.get_requests("/token")
    form = dict(parse_qsl(call.body.decode()))
    assertion = form.pop("client_assertion")
    assert form == {
        "grant_type": "client_credentials",
        "scope": "system/Patient.read",
        "client_assertion_type": "urn:ietf:params:oauth:client-assertion-type:jwt-bearer",
    }
    assert jwt.get_unverified_header(assertion) == {"alg": algorithm, "kid": "k1", "typ": "JWT"}
    public_key = jwt.Key.load(key.public_key(), algorithm)
    claims = jwt.decode(assertion, public_key, [algorithm], audience=f"{server.origin}/token")
    assert claims["iss"] == claims["sub"] == "afterward"
    assert claims["jti"]
    assert claims["exp"] <= time.time() + 300
    assert get_authorization_headers(server) == ["Bearer first"] * 2


@pytest.mark.parametrize(
    ("method", "expected_header", "expected_fields"),
    [
        ("basic", f"Basic {b64encode(b'afterward:a%2Bb%3Ac').decode()}", {}),
        ("post", None, {"client_id": "afterward", "client_secret": "a+b:c"}),
    ],
)
def test_the_client_authenticates_with_a_client_secret(
    server, tmp_path, monkeypatch, method, expected_header, expected_fields
):
    monkeypatch.setenv("EHR_SECRET", "a+b:c\n")
    configure_smart_auth(server, tmp_path)
    server.set_responses("/fhir/Patient", StubResponse(status=401), {})
    with create_client(
        server, client_id="afterward", client_secret_env="EHR_SECRET", client_secret_method=method
    ) as client:
        client.request("GET", "Patient")
        client.request("GET", "Patient")
    assert get_authorization_headers(server) == ["Bearer first", "Bearer second", "Bearer second"]
    assert get_authorization_headers(server, "/token") == [expected_header] * 2
    form = dict(parse_qsl(server.get_requests("/token")[0].body.decode()))
    assert form == {"grant_type": "client_credentials", "scope": "system/Patient.read"} | expected_fields


def test_an_expired_token_is_renewed(server, tmp_path):
    with create_client(server, **configure_smart_auth(server, tmp_path, expires_in="0")) as client:
        client.request("GET", "Patient")
        client.request("GET", "Patient")
    assert get_authorization_headers(server) == ["Bearer first", "Bearer second"]


def test_a_rejected_token_is_renewed_only_once(server, tmp_path):
    with create_client(server, **configure_smart_auth(server, tmp_path)) as client:
        server.set_responses("/fhir/Patient", StubResponse(status=401))
        with pytest.raises(HttpTransientError, match="rejected the access token"):
            client.request("GET", "Patient")
    assert get_authorization_headers(server) == ["Bearer first", "Bearer second"]


def test_failed_authentication_is_a_transient_error_that_names_its_cause(server, tmp_path):
    with create_client(server, **configure_smart_auth(server, tmp_path)) as client:
        server.set_responses("/token", StubResponse({"error": "invalid_client"}, 400))
        with pytest.raises(HttpTransientError, match=r"400 \(invalid_client\)"):
            client.request("GET", "Patient")


def test_a_resource_type_without_a_granted_scope_is_an_error_not_an_empty_result(
    server, make_context, tmp_path
):
    settings = configure_smart_auth(server, tmp_path) | {"searches": ["Patient", "Observation"]}
    server.set_responses("/token", {"access_token": "narrow", "scope": "openid system/Patient.rs"})
    server.set_responses("/fhir/Patient", build_bundle("searchset"))
    server.set_responses("/fhir/Observation", build_bundle("searchset"))
    SearchPoller(make_context(**settings), "Patient")()
    for fetch in (
        SearchPoller(make_context(**settings), "Observation"),
        BulkExport(make_context(mode="export", **settings)),
    ):
        with pytest.raises(UserError, match=r"no scope for Observation\."):
            fetch()
    for scope in ("system/*.read", "system/Observation.rs?category=laboratory", "profile email", None):
        server.set_responses("/token", {"access_token": "wide", "scope": scope})
        SearchPoller(make_context(**settings), "Observation")()
    assert get_authorization_headers(server, "/fhir/Observation") == ["Bearer wide"] * 4


def test_a_token_endpoint_on_another_host_must_be_configured(server, other_server, tmp_path):
    settings, endpoint = configure_smart_auth(server, tmp_path), f"{other_server.origin}/token"
    server.set_responses("/fhir/.well-known/smart-configuration", {"token_endpoint": endpoint})
    other_server.set_responses("/token", {"access_token": "theirs"})
    with create_client(server, **settings) as client, pytest.raises(HttpTransientError, match="token_url"):
        client.request("GET", "Patient")
    assert other_server.calls == []
    with create_client(server, **settings, token_url=endpoint) as client:
        client.request("GET", "Patient")
    assert get_authorization_headers(server) == ["Bearer theirs"]


@pytest.mark.parametrize("retry_after", ["120", "Sun, 10 Mar 2024 12:02:00 GMT"])
def test_nothing_is_sent_until_retry_after_has_passed(server, retry_after):
    server.set_responses("/fhir/Patient", StubResponse(status=429, headers={"Retry-After": retry_after}), {})
    with create_client(server) as client:
        for _ in range(2):
            with pytest.raises(HttpTransientError) as raised:
                client.request("GET", "Patient")
            assert 100 < Backoff(2, 300).compute_delay(raised.value, failure_count=1) <= 120
    assert len(server.calls) == 1


def test_links_and_redirects_to_other_hosts_are_not_followed(server, other_server):
    untrusted_url = f"{other_server.url}/Patient"
    server.set_responses("/fhir/Patient", StubResponse(status=302, headers={"Location": untrusted_url}))
    disguised_url = untrusted_url.replace("//", f"//127.0.0.1:{server.server_port}@")
    with create_client(server, other_urls=[f"{other_server.origin}/files"]) as client:
        for url in (
            "Patient",
            untrusted_url,
            untrusted_url.removeprefix("http:"),
            disguised_url,
            f"{other_server.origin}/files/../x",
        ):
            with pytest.raises(UserError, match="other_urls"):
                client.request("GET", url)
    assert other_server.calls == []


def test_a_redirect_to_the_sites_file_store_is_followed_without_the_token(server, other_server, monkeypatch):
    monkeypatch.setenv("EHR_TOKEN", "secret")
    server.set_responses(
        "/fhir/file", StubResponse(status=307, headers={"Location": f"{other_server.origin}/files/1"})
    )
    other_server.set_responses(
        "/files/1", StubResponse(gzip.compress(b"lines"), headers={"Content-Encoding": "gzip"})
    )
    with create_client(server, token_env="EHR_TOKEN", other_urls=[f"{other_server.origin}/files"]) as client:
        assert client.request("GET", "file").content == b"lines"
    assert get_authorization_headers(server, "/fhir/file") + get_authorization_headers(
        other_server, "/files/1"
    ) == [
        "Bearer secret",
        None,
    ]


def test_a_write_is_never_redirected_into_a_read(server):
    server.set_responses("/fhir/Task/1", StubResponse(status=302, headers={"Location": "/login"}))
    with create_client(server) as client, pytest.raises(UserError, match="redirects a PUT"):
        client.request("PUT", "Task/1", content=b"{}")


def test_missing_credentials_are_reported_at_startup(server, tmp_path):
    with pytest.raises(UserError, match="Set NO_SUCH_TOKEN"):
        create_client(server, token_env="NO_SUCH_TOKEN")
    with pytest.raises(UserError, match="Set NO_SUCH_SECRET"):
        create_client(server, client_id="afterward", client_secret_env="NO_SUCH_SECRET")
    with pytest.raises(UserError, match="P-384"):
        create_client(
            server, **configure_smart_auth(server, tmp_path, ec.generate_private_key(ec.SECP256R1()))
        )


@pytest.mark.parametrize(
    ("settings", "expected_message"),
    [
        ({"url": "http://ehr.example/fhir"}, "https://"),
        ({"url": "https://me:password@ehr.example/fhir"}, "no password"),
        ({"client_id": "afterward"}, "private_key_file"),
        ({"client_secret_env": "SECRET"}, "needs `client_id`"),
        ({"client_id": "afterward", "client_secret_env": "SECRET", "key_id": "k1"}, "no `private_key_file`"),
        ({"searches": ["Observations"]}, "did you mean 'Observation'"),
        ({"searches": ["Observation?_elements=id"]}, "may not set _elements"),
        ({"group": "inpatients"}, "export"),
    ],
)
def test_invalid_source_settings_are_rejected(settings, expected_message):
    with pytest.raises(ValidationError, match=expected_message):
        SourceSettings.model_validate({"url": "https://ehr.example/fhir"} | settings)
