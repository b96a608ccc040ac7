"""The `[hl7v2]` table: how the site's HL7 v2 messages are read."""

from typing import Annotated, Literal

from pydantic import AfterValidator

from afterward.site_config.base import SiteSection


def _validate_charset(name: str) -> str:
    try:
        is_ascii_compatible = b"MSH|".decode(name) == "MSH|"
    except LookupError, ValueError:
        is_ascii_compatible = False
    if not is_ascii_compatible:
        raise ValueError(f"'{name}' is not an ASCII-compatible character set, such as utf-8 or windows-1252")
    return name


Charset = Annotated[str, AfterValidator(_validate_charset)]


class Hl7v2Settings(SiteSection):
    """How HL7 v2 messages are read."""

    identifier_systems: dict[str, str] = {}
    """The FHIR identifier system of each assigning authority, so that v2 and FHIR feeds meet in one chart.

    A key such as `GH^VN` applies to one identifier type, and takes precedence over `GH`.
    """
    record_number_authorities: list[str] = []
    """The authorities whose number in PID-3 gives the patient's id, best first. Unset, the first `MR`."""
    charset: Charset | None = None
    """The character set of all messages, whatever MSH-18 says. Unset, MSH-18 or detection decides."""
    sender_charsets: dict[str, Charset] = {}
    """The character set of each sending application (MSH-3) or facility (MSH-4). It overrides `charset`."""
    list_mode: Literal["snapshot", "append"] = "snapshot"
    """Whether a message's DG1 or PR1 segments without action codes replace the visit's, or add to them."""
    test_messages: Literal["simulate", "drop"] = "simulate"
    """What MSH-11 `T` and `D` messages become: simulated patients with ids `test-...`, or only a count."""
