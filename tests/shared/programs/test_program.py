"""Validation of mistakes that are likely when a program's declaration is copied."""

from dataclasses import replace

import pytest

from afterward.models.horizon_caps import find_capping_programs
from afterward.programs import PROGRAMS, index_by_name

SHORT, LONG = PROGRAMS["cirrhosis-14d"], PROGRAMS["cirrhosis-30d"]


@pytest.mark.parametrize("cohort", [("COPD",), ("copd", "emphysaema"), "copd"])
def test_cohort_with_unknown_group_is_rejected(cohort):
    with pytest.raises(ValueError, match="cohort of cirrhosis-30d"):
        replace(LONG, cohort=cohort)


def test_duplicate_program_name_is_rejected():
    with pytest.raises(ValueError, match="Two programs are declared as cirrhosis-30d"):
        index_by_name([LONG, replace(LONG, cohort=("copd",))])


def test_capping_program_is_matched_by_cohort_not_description():
    assert find_capping_programs([replace(SHORT, who="Reworded"), LONG]) == {SHORT.name: LONG.name}
    assert find_capping_programs([replace(SHORT, cohort=("copd",)), LONG]) == {}
