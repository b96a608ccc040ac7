"""Deterministic ids for the resources that Afterward creates."""

from hashlib import blake2b


def derive_id(kind: str, *parts: str) -> str:
    """Return `kind`, a hyphen and a hash of `parts`: a valid FHIR id, however long the parts are."""
    digest = blake2b("\0".join(parts).encode(), digest_size=12).hexdigest()
    return f"{kind}-{digest}"
