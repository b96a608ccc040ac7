"""Compare every name that users or stored data depend on with `public_surface.txt`.

After an intended change, rewrite the file with `python -m tests.compatibility.test_public_surface`.
"""

import inspect
import json
import re
import tempfile
from contextlib import closing
from pathlib import Path
from typing import get_args

import msgspec
import numpy as np
import sqlalchemy
from prometheus_client.metrics import MetricWrapperBase
from typer.main import get_command

from afterward.bus import base
from afterward.chart.facts import Fact
from afterward.database.connection import Database
from afterward.events import RiskEvent
from afterward.features.registry import FEATURES
from afterward.models.manifest import Manifest
from afterward.models.predictors.base import KINDS
from afterward.models.registry import PromotionRecord
from afterward.monitoring.feed_stats import FeedStats
from afterward.programs.program import Program
from afterward.runtime import metrics
from afterward.settings import ENVIRONMENT_PREFIX, Settings
from afterward.site_config.schema import Site
from afterward_cli.main import app
from afterward_gateway.sources.context import SourceCheckpoint
from afterward_gateway.sources.patient_schedule import PatientSchedule
from afterward_worklist.app import create_app
from tests.support.report_fixtures import ParsedReport, build_report_data, generate_labels_and_risks

SURFACE_FILE = Path(__file__).with_name("public_surface.txt")


def iter_cli_names(command, prefix):
    yield prefix
    argument_count = 0
    for parameter in command.params:
        flags = [flag for flag in (*parameter.opts, *parameter.secondary_opts) if flag.startswith("-")]
        argument_count += not flags
        label = "/".join(flags) or f"argument {argument_count}"
        yield f"{prefix} {label} {parameter.envvar or ''}".strip()
    for name, subcommand in getattr(command, "commands", {}).items():
        yield from iter_cli_names(subcommand, f"{prefix} {name}")


def iter_http_names(directory):
    with closing(Database(f"sqlite:///{directory}/surface.sqlite")) as database:
        worklist = create_app(database, Site(), clock=float, token=None, load_chart=None, score=None)
    for path, operations in worklist.openapi()["paths"].items():
        for method, operation in operations.items():
            route = f"{method.upper()} {re.sub(r'{\w+}', '{}', path)}"
            yield route
            for parameter in operation.get("parameters", []):
                if parameter["in"] != "path":
                    yield f"{route} {parameter['in']} {parameter['name']}"


def iter_schema_paths(schema, definitions, prefix):
    """Yield the dotted path of each property, and each enum value, in a JSON `schema`."""
    if "$ref" in schema:
        schema = definitions[schema["$ref"].rpartition("/")[2]]
    for value in schema.get("enum", []):
        yield f"{prefix} = {value}"
    for name, child in schema.get("properties", {}).items():
        yield f"{prefix}.{name}"
        yield from iter_schema_paths(child, definitions, f"{prefix}.{name}")
    children = [schema.get("items"), schema.get("additionalProperties")]
    for child in [*children, *schema.get("anyOf", []), *schema.get("prefixItems", [])]:
        if isinstance(child, dict):
            yield from iter_schema_paths(child, definitions, prefix)


def iter_struct_paths(struct_type, prefix):
    schema = msgspec.json.schema(struct_type)
    return iter_schema_paths(schema, schema["$defs"], prefix)


def iter_fact_layouts():
    """Yield the type of each field by tag and index, since facts are stored as arrays."""
    for fact_type in get_args(Fact.__value__):
        for index, field in enumerate(msgspec.inspect.type_info(fact_type).fields):
            members = getattr(field.type, "types", [field.type])
            type_names = " | ".join(type(member).__name__ for member in members)
            yield f"tag {fact_type.__struct_config__.tag} field {index:02} {type_names}"


def iter_sql_names(directory):
    with closing(Database(f"sqlite:///{directory}/schema.sqlite")) as database:
        database.migrate()
        inspector = sqlalchemy.inspect(database.engine)
        for table in inspector.get_table_names():
            yield from (f"{table}.{column['name']}" for column in inspector.get_columns(table))
            yield from (f"{table} index {index['name']}" for index in inspector.get_indexes(table))


def iter_metric_names():
    for metric in vars(metrics).values():
        if isinstance(metric, MetricWrapperBase):
            [family] = metric.describe()
            yield " ".join([family.name, family.type, *metric._labelnames])


def iter_json_keys(value, prefix):
    if isinstance(value, dict):
        for key, child in value.items():
            yield f"{prefix}.{key}"
            yield from iter_json_keys(child, f"{prefix}.{key}")
    elif isinstance(value, list):
        for child in value:
            yield from iter_json_keys(child, prefix)


def iter_report_keys(directory):
    labels, risks = generate_labels_and_risks(300)
    row_indices = np.arange(len(labels))
    held_out = {
        "as_of": row_indices * 86_400.0,
        "audit": {"sex": ["female", "male"] * 150},
        "days_to_death": np.where(labels == 1, 20.0, np.nan),
    }
    for program in ("heart-failure", "oncology-mortality"):
        ParsedReport.from_report_data(
            build_report_data(labels, risks, program=program, held_out=held_out), directory / program
        )
        yield from iter_json_keys(json.loads((directory / program / "metrics.json").read_text()), program)


def collect_public_names(directory):
    site_schema = Site.model_json_schema()
    names_by_kind = {
        "cli": iter_cli_names(get_command(app), "afterward"),
        "http": iter_http_names(directory),
        "site": iter_schema_paths(site_schema, site_schema["$defs"], "site"),
        "environment": (ENVIRONMENT_PREFIX + name.upper() for name in Settings.model_fields),
        "topic": base.TOPICS,
        "event": iter_struct_paths(RiskEvent, "risk"),
        "fact": iter_fact_layouts(),
        "sql": iter_sql_names(directory),
        "metric": iter_metric_names(),
        "checkpoint": [
            *iter_struct_paths(SourceCheckpoint, "source"),
            *iter_struct_paths(PatientSchedule, "patient-schedule"),
            *iter_struct_paths(FeedStats, "feed-counts"),
        ],
        "report": iter_report_keys(directory),
        "model": [
            *iter_struct_paths(Manifest, "manifest"),
            *iter_struct_paths(PromotionRecord, "promotions"),
        ],
        "predictor": KINDS,
        "feature": FEATURES,
        "program": inspect.signature(Program).parameters,
    }
    return sorted({f"{kind}: {name}" for kind, names in names_by_kind.items() for name in names})


def test_public_names_match_the_recorded_surface(tmp_path):
    actual = set(collect_public_names(tmp_path))
    expected = set(SURFACE_FILE.read_text(encoding="utf-8").splitlines())
    assert sorted(expected - actual) == [], "These public names were removed or renamed"
    assert sorted(actual - expected) == [], f"These public names are not in {SURFACE_FILE.name}"


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary_directory:
        public_names = collect_public_names(Path(temporary_directory))
    SURFACE_FILE.write_text("\n".join(public_names) + "\n", encoding="utf-8")
