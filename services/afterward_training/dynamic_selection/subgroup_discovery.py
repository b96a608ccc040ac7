"""Discovery of subgroups, defined by diagnoses, in which features relate to the outcome differently.

This is a beam search over conjunctions. A rule is scored by a score test of whether the pooled logistic
model's intercept and slopes would change within its subgroup.
"""

from dataclasses import dataclass

import numpy as np
from sklearn.linear_model import LogisticRegression

from afterward.models.arrays import BoolArray, FloatArray, IntArray, Matrix, logit
from afterward.models.dynamic_selection.rules import RuleCondition, SubgroupRule
from afterward_training.dynamic_selection.feature_selection import select_columns, standardize_and_impute

MIN_SUBGROUP_FRACTION = 0.15
"""The study's 500 of 3,307."""
MIN_SUBGROUP_ROWS = 60
MIN_SUBGROUP_EVENTS = 12
_MAX_CONDITIONS = 3
_BEAM_WIDTH = 12
_CONDITION_PENALTY = 8.0
"""In chi-square units per condition. A longer rule is harder to read and is chosen from more candidates."""
_MAX_OVERLAP = 0.6
"""The maximum Jaccard index between two selected subgroups."""


@dataclass(frozen=True)
class _ScoredRule:
    score: float
    rule: SubgroupRule


def mine_rules(
    x: Matrix, label: IntArray, is_flag: BoolArray, diagnoses: dict[int, str], max_rules: int
) -> list[SubgroupRule]:
    """Return up to `max_rules` dissimilar subgroup rules, best first, or [] if the cohort is too small.

    `diagnoses` maps the indices of the columns that rules may test to their labels.
    """
    conditions = [
        RuleCondition(
            column, present, name, float(_compute_base_log_odds(label[meets]) - _compute_base_log_odds(label))
        )
        for column, name in diagnoses.items()
        for present in (True, False)
        if _is_valid_size(meets := x[:, column] == present, label)
    ]
    if not conditions:
        return []
    scores, information = _compute_score_contributions(x, label, is_flag, diagnoses)
    scored_rules: list[_ScoredRule] = []
    beam = [SubgroupRule()]
    for length in range(1, _MAX_CONDITIONS + 1):
        candidates = [
            _ScoredRule(
                _compute_score_statistic(mask, scores, information) - _CONDITION_PENALTY * length, rule
            )
            for rule in _extend_rules(beam, conditions)
            if _is_valid_size(mask := rule.match_rows(x), label)
        ]
        candidates.sort(key=lambda scored: -scored.score)
        scored_rules += candidates
        beam = [scored.rule for scored in candidates[:_BEAM_WIDTH]]
    return _select_dissimilar_rules(sorted(scored_rules, key=lambda scored: -scored.score), x, max_rules)


def _compute_base_log_odds(label: IntArray) -> FloatArray:
    return logit(np.asarray(label.mean()))


def _is_valid_size(mask: BoolArray, label: IntArray) -> bool:
    """Return whether the subgroup `mask` is large enough to fit, and small enough to differ from the
    cohort.
    """
    row_count, event_count, min_rows = int(mask.sum()), int(label @ mask), MIN_SUBGROUP_FRACTION * len(label)
    return (
        max(MIN_SUBGROUP_ROWS, min_rows) <= row_count <= len(label) - min_rows
        and min(event_count, row_count - event_count) >= MIN_SUBGROUP_EVENTS
    )


def _compute_score_contributions(
    x: Matrix, label: IntArray, is_flag: BoolArray, diagnoses: dict[int, str]
) -> tuple[FloatArray, FloatArray]:
    """Return each row's contribution to the pooled model's score and information, per coefficient."""
    other_columns = [column for column in select_columns(x, label, is_flag) if column not in diagnoses]
    design = np.column_stack([np.ones(len(x)), standardize_and_impute(x[:, other_columns])])
    risk = LogisticRegression().fit(design, label).predict_proba(design)[:, 1]
    return design * (label - risk)[:, None], design**2 * (risk * (1 - risk))[:, None]


def _compute_score_statistic(mask: BoolArray, scores: FloatArray, information: FloatArray) -> float:
    """Return the chi-square statistic for a change of the coefficients within the subgroup `mask`."""
    subgroup_information = mask @ information
    variance = subgroup_information * (1 - subgroup_information / information.sum(axis=0).clip(1e-9))
    return float(((mask @ scores) ** 2 / (variance + 1)).sum())


def _extend_rules(rules: list[SubgroupRule], conditions: list[RuleCondition]) -> list[SubgroupRule]:
    """Return the distinct rules made by adding to one of `rules` a condition on a column that it lacks."""
    extended_rules = (
        SubgroupRule(tuple(sorted((*rule.conditions, condition), key=lambda existing: existing.column)))
        for rule in rules
        for condition in conditions
        if all(condition.column != existing.column for existing in rule.conditions)
    )
    return list(dict.fromkeys(extended_rules))


def _select_dissimilar_rules(
    scored_rules: list[_ScoredRule], x: Matrix, max_rules: int
) -> list[SubgroupRule]:
    """Return up to `max_rules` of `scored_rules` in order, skipping any that overlaps an earlier choice."""
    selected: dict[SubgroupRule, BoolArray] = {}
    for scored in scored_rules:
        mask = scored.rule.match_rows(x)
        if all((mask & rows).sum() <= _MAX_OVERLAP * (mask | rows).sum() for rows in selected.values()):
            selected[scored.rule] = mask
        if len(selected) == max_rules:
            break
    return list(selected)
