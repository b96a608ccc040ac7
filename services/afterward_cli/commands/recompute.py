"""The `recompute` command, which detects training-serving skew."""

from collections import Counter

from typer import Exit, Typer, echo
lazy from msgspec import json

from afterward.errors import UserError
from afterward_cli.options import DataPath, FhirPaths, SiteName, Until
lazy from afterward.batch.export_reader import read_export
lazy from afterward.monitoring import skew_check
lazy from afterward_cli.wiring.factory import open_deployment

app = Typer()

_MISMATCH_EXPLANATION = """\
A mismatch need not be a bug. A row follows late and corrected data while its horizon is open, and is
frozen after ("frozen": true), while an export holds only the latest versions. An open row can differ
because the export is older or newer than the feed, or lacks history. If the two hold the same data,
then events were lost, the site file or the release has changed, or serving and training disagree."""


@app.command("recompute")
def recompute_rows(
    paths: FhirPaths, data_directory: DataPath = None, site_name: SiteName = None, until: Until = None
) -> None:
    """Recompute served feature rows from an export, to detect training-serving skew.

    Prints each mismatch as a JSON line, which is patient data, and exits with 1 if there is any.
    """
    counts: Counter[str] = Counter()
    with open_deployment(data_directory, site_name) as deployment:
        export = read_export(paths, deployment.site, until)
        for assessment, mismatches in skew_check.find_feature_skew(export, deployment.database):
            if mismatches is None:
                counts["later"] += 1
                continue
            counts.update(compared=1, differ=bool(mismatches), frozen=bool(mismatches) and assessment.matured)
            identifiers = {
                "patient": assessment.patient,
                "encounter": assessment.encounter,
                "program": assessment.program,
            }
            for mismatch in mismatches:
                echo(json.encode(identifiers | mismatch._asdict() | {"frozen": assessment.matured}))
    echo(export.format_summary(), err=True)
    if counts["later"]:
        echo(f"Not compared, as they were served after the export's end: {counts['later']:,} rows.", err=True)
    if not counts["compared"]:
        raise UserError("Nothing was compared: no patient of this export had a served row by its end.")
    echo(
        f"Compared {counts['compared']:,} served rows of the export's patients: {counts['differ']:,} differ.",
        err=True,
    )
    if counts["differ"]:
        echo(f"Frozen among those: {counts['frozen']:,}.\n{_MISMATCH_EXPLANATION}", err=True)
        raise Exit(1)
