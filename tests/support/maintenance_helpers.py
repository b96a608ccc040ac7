"""Helpers for the tests of the maintenance commands."""

from afterward.timestamps import to_iso
from tests.support import fhir_builders, simulated_feed
from tests.support.embedded_harness import NOW, build_high_risk_discharge, build_subject


def run_command(data_directory, *arguments):
    """Run an `afterward` command on `data_directory` with the clock pinned, and return its output."""
    return simulated_feed.run_cli(*arguments, "--data", data_directory, env={"AFTERWARD_NOW": to_iso(NOW)})


def build_linked_patients():
    """Return patients `zelda`, with a merged record, and `p`, with a result moved each way between them."""
    link = [{"type": "replaced-by", "other": {"reference": "Patient/zelda"}}]
    return [
        *build_high_risk_discharge(
            "zelda", name=[{"family": "Zeldason"}], identifier=[fhir_builders.build_record_number("zelda-77")]
        ),
        fhir_builders.build_patient("zelda-old", link=link),
        fhir_builders.build_observation("zelda-1", 1, "03-14 08:00", "0000-0", **build_subject("zelda-old")),
        fhir_builders.build_observation("zelda-2", 1, "no date", **build_subject("zelda")),
        fhir_builders.build_observation("zelda-3", 140, "03-14 08:00", **build_subject("zelda")),
        fhir_builders.build_deletion("Observation/zelda-3"),
        *build_high_risk_discharge("p"),
        *(
            fhir_builders.build_observation("to-her", 150, "03-14 09:00", **build_subject(owner))
            for owner in ("p", "zelda")
        ),
        *(
            fhir_builders.build_observation("to-him", 125, "03-14 08:00", **build_subject(owner))
            for owner in ("zelda", "p")
        ),
    ]
