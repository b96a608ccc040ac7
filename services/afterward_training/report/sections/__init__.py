"""The report's sections, ordered from the decision summary to the technical detail."""

from afterward_training.report import plots
from afterward_training.report.analysis import ReportAnalysis
from afterward_training.report.blocks import ReportSection
from afterward_training.report.sections import (
    accuracy,
    cohort,
    cost_benefit,
    feature_importance,
    lead_time,
    model_card,
    subgroups,
    summary,
)


def build_sections(analysis: ReportAnalysis) -> list[ReportSection]:
    """Return all sections of the report in page order."""
    with plots.use_plot_style():
        return [
            summary.build_section(analysis),
            lead_time.build_section(analysis)
            if analysis.is_conversation
            else cost_benefit.build_section(analysis),
            accuracy.build_section(analysis),
            subgroups.build_section(analysis),
            feature_importance.build_section(analysis),
            *_build_recipe_sections(analysis),
            cohort.build_section(analysis),
            model_card.build_section(analysis),
        ]


def _build_recipe_sections(analysis: ReportAnalysis) -> list[ReportSection]:
    """Return the recipe's extra sections, and a hidden section that adds their tables to `metrics.json`."""
    sections = analysis.report_data.sections
    tables = {
        section.title: [block for block in section.blocks if not isinstance(block, str)]
        for section in sections
    }
    return [
        *(ReportSection(section.title, list(section.blocks)) for section in sections),
        ReportSection("", [], {"sections": tables}),
    ]
