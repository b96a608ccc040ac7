"""Checks whether the stored facts were parsed with the current site file."""

from collections.abc import Iterator

from afterward.site_config.fingerprint import compute_fingerprint
from afterward.site_config.schema import Site
from afterward.state_store.base import CheckpointStore
from afterward.state_store.parser_settings import REBUILD_ADVICE, get_rebuild_warning
from afterward_cli.diagnostics.check_result import CheckResult, report_warning


def check_rebuild_due(store: CheckpointStore, site: Site) -> Iterator[CheckResult]:
    if warning := get_rebuild_warning(store, compute_fingerprint(site)):
        yield report_warning(warning, REBUILD_ADVICE)
