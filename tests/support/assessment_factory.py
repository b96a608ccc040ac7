"""Generates past assessments from a well-calibrated model."""

from math import exp
from random import Random

from msgspec.structs import replace

from afterward.database.repository import save_records
from afterward.policy.entities import Assessment, RecordSet
from afterward.programs import PROGRAMS
from afterward.timestamps import DAY
from tests.support.alerting_harness import to_timestamp

NOW = to_timestamp(0)


def generate_assessments(
    count, days, *, seed=1, program="general-discharge", shift=0.0, row=None, **overrides
):
    """Return `count` assessments from between `days[0]` and `days[1]` days ago, with log odds moved by
    `shift`.
    """
    rng, assessments = Random(seed), []
    for index in range(count):
        as_of, risk = NOW - rng.uniform(*days) * DAY, 1 / (1 + exp(-rng.gauss(shift - 1.8, 0.9)))
        name, matured = f"{seed}-{index}", as_of + 30 * DAY < NOW
        demographics = {"age": rng.randint(30, 95), "sex": rng.choice(["female", "male"])}
        fields = {
            "id": f"risk-{name}", "patient": f"p{name}", "origin": f"p{name}", "encounter": f"e{name}",
            "program": program, "pathway": PROGRAMS[program].pathway, "kind": PROGRAMS[program].moment,
            "as_of": as_of, "horizon_end": as_of + 30 * DAY, "modified": as_of, "team": "team",
            "model": "v1", "probability": risk, "threshold": 0.3, "facility": rng.choice(["north", "south"]),
            "matured": matured, "label": int(rng.random() < risk) if matured else None,
            "row": demographics | {"sodium_last": rng.gauss(138, 3)} | (row or {}),
        }  # fmt: skip
        assessments.append(Assessment(**fields | overrides))
    return assessments


def build_shadow_assessments(assessments, model="v2"):
    """Return a shadow assessment for each of `assessments`, with the risk ranking reversed."""
    return [
        replace(
            assessment,
            id=f"{assessment.id}-{model}",
            silent=True,
            model=model,
            probability=1 - assessment.probability,
        )
        for assessment in assessments
    ]


def save_assessments(database, assessments):
    with database.write() as connection:
        save_records(connection, RecordSet(assessments=assessments))
