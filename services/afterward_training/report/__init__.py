"""The evaluation report on a score: an HTML page, and the same metrics as JSON."""

from pathlib import Path

from afterward_training.report_data import ReportData

# Lazy, so that a run without a report does not import matplotlib.
lazy from afterward_training.report.analysis import ReportAnalysis
lazy from afterward_training.report.html_output import render_report_html
lazy from afterward_training.report.json_output import render_metrics_json
lazy from afterward_training.report.sections import build_sections

REPORT_FILE = "report.html"
METRICS_FILE = "metrics.json"


def write_report(report_data: ReportData, directory: Path) -> Path:
    """Write `report.html` and `metrics.json` to `directory`, and return the path of the HTML file."""
    analysis = ReportAnalysis(report_data)
    sections = build_sections(analysis)
    files = {REPORT_FILE: render_report_html(analysis, sections), METRICS_FILE: render_metrics_json(sections)}
    directory.mkdir(parents=True, exist_ok=True)
    for name, text in files.items():
        (directory / name).write_text(text, encoding="utf-8")
    return directory / REPORT_FILE
