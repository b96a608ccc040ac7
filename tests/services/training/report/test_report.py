from dataclasses import replace
from xml.etree import ElementTree

import numpy as np
import pytest

from afterward.models.arrays import expit, logit
from afterward.site_config.schema import Site
from afterward.timestamps import DAY
from afterward_training.report.analysis import WEEKS_PER_YEAR, ReportAnalysis
from afterward_training.report.sections.acceptance_checks import run_acceptance_checks
from afterward_training.report_data import Covariate, ExtraSection, HeatMap, ReportTable, Score, ShapValues
from tests.support.report_fixtures import ParsedReport, build_report_data, generate_labels_and_risks


def make_site(pathway="transition", **settings):
    return Site.model_validate({"pathways": {pathway: settings}})


def get_check_answers(report_data):
    return {check.question: check.answer for check in run_acceptance_checks(ReportAnalysis(report_data))}


def test_savings_equal_a_worked_example(tmp_path):
    # Of 1,000 discharges, 200 at 60% (120 readmitted), 400 at 20% (80) and 400 at 5% (20).
    risks = np.repeat([0.6, 0.6, 0.2, 0.2, 0.05, 0.05], [120, 80, 80, 320, 20, 380])
    label = np.repeat([1, 0, 1, 0, 1, 0], [120, 80, 80, 320, 20, 380])
    report = ParsedReport.from_report_data(
        build_report_data(label, risks, rows_per_week=2000 / WEEKS_PER_YEAR), tmp_path
    )

    no_one, selected, fifth, everyone = report.metrics["choices"]
    assert report.metrics["threshold"] == pytest.approx(850 / (0.4 * 18_200))
    assert (selected["flagged"], selected["caught"], selected["missed"], selected["prevented"]) == (
        600,
        200,
        20,
        80,
    )
    assert selected["net_savings"] == 80 * (15_000 + 3_200) - 600 * 850 == 946_000
    assert fifth["net_savings"] == 48 * 18_200 - 200 * 850
    assert (everyone["net_savings"], no_one["net_savings"]) == (88 * 18_200 - 1000 * 850, 0)
    assert report.metrics["thresholds"][-1]["net_savings"] == fifth["net_savings"]
    halved = next(
        scenario
        for scenario in report.metrics["assumptions"]
        if scenario["assumption"].endswith("prevents 20%")
    )
    assert halved["net_savings"]["at_our_threshold"] == 40 * 18_200 - 600 * 850
    assert halved["net_savings"]["at_break_even"] == 24 * 18_200 - 200 * 850
    threshold_metrics = report.metrics["cut_offs"]["ours"]
    assert [
        threshold_metrics[name] for name in ("sensitivity", "specificity", "ppv", "npv", "f1")
    ] == pytest.approx([200 / 220, 380 / 780, 200 / 600, 380 / 400, 400 / 820])
    assert (
        "Of 100 discharges, we flag 60 (56 to 63), catch 20 (19 to 21) of the 22 followed by readmission "
        "within 30 days, and miss 2 (1 to 3), at 23 (22 to 24) calls a week."
    ) in report.page.text
    assert "160 (140 to 181) fewer a year, and net savings of $1,890,000" in report.page.text


def test_user_text_is_escaped_and_the_page_is_self_contained(tmp_path):
    text = '_<script>alert("$x^$")</script>&{{7*7}}\x07表'
    label, risks = generate_labels_and_risks(300)
    report_data = build_report_data(
        label,
        risks,
        others=[Score(name="other", title=text, values=risks[::-1], role="baseline")],
        held_out={"audit": {"race": [text, "other"] * 150}},
        version=text,
        cohort_label=label,
        covariates=[Covariate(title=text, unit=text, values=[text] * 300)],
        shap=ShapValues(titles=[text], effects=risks[:, None], values=np.full((300, 1), np.nan)),
        inputs=[text],
        limits=[text],
        sections=[
            ExtraSection(
                text,
                [
                    text,
                    ReportTable(text, [text, text], [[text, f"1 ({text}"]]),
                    HeatMap(text, [text], [text], np.full((1, 1), np.nan), text),
                ],
                [text],
            )
        ],
    )
    page = ParsedReport.from_report_data(report_data, tmp_path).page
    assert not {"script", "link", "iframe", "object"} & set(page.tags)
    assert page.text.count(text) > 15
    assert all(value.startswith(("#", "data:")) for name, value in page.attributes if name in ("href", "src"))
    charts = [ElementTree.fromstring(chart) for chart in page.charts]
    assert not [element for chart in charts for element in chart.iter() if element.tag.endswith("script")]
    assert all('_<script>alert("$x^$"' in "".join(charts[index].itertext()) for index in (0, -1))


def test_a_stated_capacity_raises_the_threshold_from_training_risks():
    label, risks = generate_labels_and_risks(2000)
    training_risks = generate_labels_and_risks(5000, seed=1)[1]
    teams = [{"name": "Liver", "programs": ["cirrhosis-30d"], "weekly_capacity": 500}]
    site = make_site(weekly_capacity=10, teams=teams)
    analysis = ReportAnalysis(
        build_report_data(label, risks, site=site, rows_per_week=100, training_risks=training_risks)
    )
    assert analysis.threshold == np.sort(training_risks)[-500]
    assert analysis.flagged.mean() == pytest.approx(0.1, abs=0.02)


def test_conversation_report_has_no_monetary_values(tmp_path):
    label, risks = generate_labels_and_risks(400)
    report_data = build_report_data(
        label,
        risks,
        program="oncology-mortality",
        site=make_site("conversation", harm_ratio=3),
        held_out={"as_of": np.arange(400) * DAY, "days_to_death": np.where(label, 12, np.nan)},
        rows_per_week=7,
    )
    report = ParsedReport.from_report_data(report_data, tmp_path)
    assert report.metrics["threshold"] == 0.25
    assert report.metrics["by_patient"]["flagged_in_time"] == pytest.approx(
        (risks[label == 1] >= 0.25).mean()
    )
    assert "$" not in report.page.text and "saving" not in f"{report.page.text}{report.metrics}".lower()


def test_a_baseline_is_compared_on_the_rows_that_have_it():
    label, risks = generate_labels_and_risks(600)
    partial = Score(name="lace", title="LACE", values=np.where(risks > 0.2, risks, np.nan), role="baseline")
    selected, lace = ReportAnalysis(build_report_data(label, risks, others=[partial])).comparisons
    assert lace.rows == (risks > 0.2).sum() and lace.auc.value < selected.auc.value
    assert (lace.auc_lead.low, lace.auc_lead.high) == (0, 0)


def test_acceptance_checks_detect_poor_scores():
    label, risks = generate_labels_and_risks(4000)
    noise = Score(name="lace", title="LACE", values=risks[::-1], role="baseline")
    halves = np.arange(4000) % 2
    good = build_report_data(
        label, risks, others=[noise], held_out={"audit": {"sex": [["f", "m"][index] for index in halves]}}
    )
    assert list(get_check_answers(good).values()) == ["Yes"] * 6

    def get_answers_for_scores(values):
        return get_check_answers(replace(good, scores=[replace(good.scores[0], values=values), noise]))

    assert get_answers_for_scores(expit(2 * logit(risks) + 1.5))["Are the predicted risks accurate?"] == "No"
    assert get_answers_for_scores(expit(logit(risks) + 1))["Are the predicted risks accurate?"] == "No"
    assert (
        get_answers_for_scores(np.where(halves, risks / 3, risks))[
            "Does it work equally well for each group?"
        ]
        == "No"
    )
    assert "Yes" not in list(get_answers_for_scores(np.roll(risks, 1)).values())[:4]
    assert (
        get_check_answers(build_report_data(*generate_labels_and_risks(100)))["Is the test set large enough?"]
        == "No"
    )


@pytest.mark.parametrize(
    ("program", "values"), [("heart-failure", [0.0] * 6), ("oncology-mortality", [1.0, 0, 0, 0, 0, 0])]
)
def test_tiny_table_gives_a_report_without_nan_or_warnings(tmp_path, program, values, recwarn):
    report = ParsedReport.from_report_data(
        build_report_data([1, 0, 0, 0, 0, 0], values, program=program), tmp_path
    )
    assert report.metrics["events"] == 1
    assert not {"nan", "inf", "none"} & set(report.page.text.lower().replace("%", " ").split())
    assert not [warning for warning in recwarn if warning.category is RuntimeWarning]
