"""Writes docs/reference from the code: `make reference`."""

import ast
import inspect
from collections.abc import Iterable, Iterator
from itertools import pairwise
from pathlib import Path
from typing import Any, Literal, TypeAliasType, get_args, get_origin

from msgspec import json
from prometheus_client.metrics import MetricWrapperBase
from pydantic import BaseModel
from pydantic.fields import FieldInfo

from afterward import events
from afterward.features.registry import FEATURES
from afterward.runtime import metrics
from afterward.settings import ENVIRONMENT_PREFIX, Settings
from afterward.site_config.schema import Site
from afterward.terminology.analytes import ANALYTES, Analyte
from afterward.terminology.assays import MEASURANDS

DIRECTORY = Path(__file__).parents[1] / "docs" / "reference"
_NOTICE = "<!-- Made by `make reference`. Edit the code, not this page. -->"


def pages() -> dict[str, str]:
    made = {
        "settings.md": _settings(),
        "site.md": _site(),
        "features.md": _features(),
        "events.md": _events(),
        "metrics.md": _metrics(),
    }
    return {name: "\n\n".join([_NOTICE, *parts]) + "\n" for name, parts in made.items()}


def _table(heads: list[str], rows: Iterable[Iterable[str]]) -> str:
    cells = ([" ".join(cell.split()).replace("|", "\\|") for cell in row] for row in (heads, *rows))
    head, *body = (f"| {' | '.join(row)} |" for row in cells)
    return "\n".join([head, "|" + "-|" * len(heads), *body])


def _listed(names: Iterable[str]) -> str:
    return ", ".join(f"`{name}`" for name in names)


def _inside(annotation: Any) -> Iterator[Any]:
    if isinstance(annotation, TypeAliasType):
        annotation = annotation.__value__
    yield annotation
    for argument in get_args(annotation):
        yield from _inside(argument)


def _section_in(field: FieldInfo) -> type[BaseModel] | None:
    found = (each for each in _inside(field.annotation) if inspect.isclass(each) and not get_args(each))
    return next((each for each in found if issubclass(each, BaseModel)), None)


def _setting(name: str, field: FieldInfo) -> list[str]:
    default = "required" if field.is_required() else field.get_default(call_default_factory=True)
    if default in (None, "", [], {}, ()):
        default = ""
    elif not field.is_required():
        default = f"`{json.encode(default, enc_hook=str).decode()}`"
    literals = [each for each in _inside(field.annotation) if get_origin(each) is Literal]
    choices = _listed(choice for each in literals for choice in get_args(each))
    return [f"`{name}`", default, (field.description or "") + (f" Choices: {choices}." if choices else "")]


def _settings() -> Iterator[str]:
    yield "# Settings\n\nEnvironment variables of [a running system](../running.md)."
    yield "`AFTERWARD_SITE` names the [site file](../site-file.md). An option outranks its variable."
    rows = (
        _setting(ENVIRONMENT_PREFIX + name.upper(), field) for name, field in Settings.model_fields.items()
    )
    yield _table(["Variable", "Default", "Meaning"], rows)


def _site() -> Iterator[str]:
    yield "# Site file keys\n\nEvery key of the [site file](../site-file.md)."
    yield from _section(Site, "")


def _section(section: type[BaseModel], path: str) -> Iterator[str]:
    fields = {field.alias or name: field for name, field in section.model_fields.items()}
    if rows := [_setting(name, field) for name, field in fields.items() if not _section_in(field)]:
        yield _table(["Key", "Default", "Meaning"], rows)
    for name, field in fields.items():
        if inner := _section_in(field):
            holder = get_origin(field.annotation)
            inner_path = path + name + (".NAME" if holder is dict else "")
            yield f"## `[[{inner_path}]]`" if holder is list else f"## `[{inner_path}]`"
            if about := field.description or inner.__doc__:
                yield inspect.cleandoc(about)
            yield from _section(inner, inner_path + ".")


def _features() -> Iterator[str]:
    yield "# Features\n\nThe columns of [the training table](../rules.md#the-training-table)."
    summaries = [name.removeprefix("sodium") for name in FEATURES if name.startswith("sodium_")]
    summarised = [analyte for analyte in ANALYTES.values() if f"{analyte.name}_count" in FEATURES]
    of_results = {analyte.name + suffix for analyte in summarised for suffix in summaries}
    others = (feature for name, feature in FEATURES.items() if name not in of_results)
    kinds = {"number": "", "flag": "0 or 1", "category": "text"}
    yield _table(
        ["Column", "Meaning", "Unit"], ([f"`{f.name}`", f.label, f.unit or kinds[f.kind]] for f in others)
    )
    plain = _listed(name for name, analyte in ANALYTES.items() if analyte not in summarised)
    yield f"## Results\n\nEach analyte but {plain} has these columns, as sodium does."
    examples = (FEATURES["sodium" + suffix] for suffix in summaries)
    yield _table(["Column", "Meaning", "Unit"], ([f"`{f.name}`", f.label, f.unit or ""] for f in examples))
    yield "## Analytes\n\n`_abnormal` needs a usual range. `none` stands for a result without a unit."
    heads = ["Analyte", "Meaning", "Unit", "Also converted from", "Usual", "Plausible"]
    yield _table(heads, map(_analyte, ANALYTES.values()))


def _analyte(each: Analyte) -> list[str]:
    def span(low: float | None, high: float | None) -> str:
        bounds = ("from", low), ("to", high)
        return " ".join(f"{word} {bound:,.10g}" for word, bound in bounds if bound is not None)

    others = _listed(unit for unit in MEASURANDS[each.name].conversions if unit != each.unit)
    spans = span(each.normal_low, each.normal_high), span(each.plausible_low, each.plausible_high)
    return [f"`{each.name}`", each.label, f"`{each.unit}`", others, *spans]


def _events() -> Iterator[str]:
    yield f"# Events\n\n{events.__doc__} This is format {events.EVENT_FORMAT}."
    yield "An `Instant` is seconds since 1970 in UTC. A `Row` has no entry for a missing feature."
    for struct in ast.parse(inspect.getsource(events)).body:
        if isinstance(struct, ast.ClassDef):
            yield f"## {struct.name}"
            if about := ast.get_docstring(struct):
                yield about
            rows = (
                [f"`{ast.unparse(field.target)}`", f"`{ast.unparse(field.annotation)}`", _said_in(after)]
                for field, after in pairwise([*struct.body, ast.Pass()])
                if isinstance(field, ast.AnnAssign)
            )
            yield _table(["Field", "Type", "Meaning"], rows)


def _said_in(statement: ast.stmt) -> str:
    return str(ast.literal_eval(statement.value)) if isinstance(statement, ast.Expr) else ""


def _metrics() -> Iterator[str]:
    yield "# Metrics\n\nEach service shows its own at `/metrics`. No label holds patient data."
    rows = []
    for metric in vars(metrics).values():
        if isinstance(metric, MetricWrapperBase):
            [each] = metric.describe()
            name = each.name + ("_total" if each.type == "counter" else "")
            rows.append([f"`{name}`", each.type, _listed(metric._labelnames), each.documentation])
    yield _table(["Metric", "Type", "Labels", "Meaning"], rows)


if __name__ == "__main__":
    for page, text in pages().items():
        (DIRECTORY / page).write_text(text, encoding="utf-8")
