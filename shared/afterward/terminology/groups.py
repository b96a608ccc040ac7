"""Code groups: sets of codes that denote one disease, treatment or service."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal, cast

from afterward.terminology.csv_loader import read_bundled_table

type Domain = Literal["diagnosis", "treatment", "service", "reason"]
type Course = Literal["chronic", "acute", "cancer", "history"]


@dataclass(frozen=True)
class CodeGroup:
    name: str
    label: str
    domain: Domain
    charlson_weight: int
    lace_weight: int
    outranked_by: str | None
    """The more severe group of a Charlson pair, which alone counts when a patient has both."""
    course: Course
    """Determines when a diagnosis expires: see `afterward.chart.diagnoses`."""
    cancer_site: bool
    implies: tuple[str, ...]
    """Broader groups that a code also joins when it is mapped to this group by name."""


GROUPS: dict[str, CodeGroup] = {
    row["name"]: CodeGroup(
        row["name"],
        row["label"],
        cast(Domain, row["domain"]),
        int(row["charlson_weight"] or 0),
        int(row["lace_weight"] or 0),
        row["outranked_by"] or None,
        cast(Course, "cancer" if row["cancer"] else row["course"] or "chronic"),
        row["cancer"] == "site",
        tuple(row["implies"].split()),
    )
    for row in read_bundled_table("groups")
}

_DECOMPENSATIONS = ("ascites", "encephalopathy", "hepatorenal_syndrome")
ACUTE_REASONS = frozenset(
    {"acute_reason", *_DECOMPENSATIONS, *(name for name, group in GROUPS.items() if group.course == "acute")}
)
"""Groups that, as a stay's reason, denote an acute illness or an acute decompensation."""


def expand_implied_groups(names: Iterable[str]) -> set[str]:
    """Return the groups in `names` and all the broader groups that they imply, transitively."""
    return {
        group_name for name in names for group_name in (name, *expand_implied_groups(GROUPS[name].implies))
    }
