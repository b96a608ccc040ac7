"""FHIR search. An unknown parameter is rejected, since ignoring it would return the wrong patients."""

import re
from collections.abc import Sequence
from urllib.parse import urlencode

from sqlalchemy import ColumnElement, false, or_

from afterward.fhir.output.elements import Json, build_element
from afterward_worklist.api.resource_types import RESOURCE_DEFINITIONS, ResourceType, SearchParameter
from afterward_worklist.api.resources import build_resources
from afterward_worklist.api.search_filters import make_record_number_filter
from afterward_worklist.http_error import HttpError
from afterward_worklist.queries.fhir_search import ResourceSearch
from afterward_worklist.request_context import RequestContext

DEFAULT_COUNT, MAX_COUNT = 100, 1000
_MAX_SEARCH_VALUES = 200
_RESULT_PARAMETERS = ("_count", "_after", "_summary", "_total", "_format", "_pretty")
_RECORD_NUMBER_KEYS = ("patient.identifier", "patient:identifier", "subject.identifier", "subject:identifier")
_VALUE_PATTERN = re.compile(r"(?:\\[\\,]|[^,])+")
_ESCAPE_PATTERN = re.compile(r"\\([\\,|$])")


def build_search_bundle(
    request_context: RequestContext,
    resource_type: ResourceType,
    body_parameters: Sequence[tuple[str, str]] = (),
) -> Json:
    """Run the search in the query string and `body_parameters`, audit it, and return a searchset Bundle.

    The Bundle holds one page of resources in the principal's read scope. Raises `HttpError` (400) for an
    invalid parameter or more than `_MAX_SEARCH_VALUES` values.
    """
    query_parameters = request_context.request.query_params.multi_items()
    parameters = [(key, value) for key, value in (*query_parameters, *body_parameters) if value]
    if sum(value.count(",") + 1 for _, value in parameters) > _MAX_SEARCH_VALUES:
        raise HttpError(400, f"A search can have at most {_MAX_SEARCH_VALUES} values.")
    conditions = [
        _build_condition(request_context, resource_type, key, value)
        for key, value in parameters
        if key not in _RESULT_PARAMETERS
    ]
    definition = RESOURCE_DEFINITIONS[resource_type]
    search = ResourceSearch(definition.table, request_context.principal.read_scope, conditions)
    last_values = dict(parameters)
    page_size = _parse_page_size(last_values)
    with request_context.database.read() as connection:
        total = search.count_matches(connection)
        # The extra record shows whether there is a next page.
        matches = search.fetch_page(
            connection, definition.record_type, after_id=last_values.get("_after", ""), limit=page_size + 1
        )
        records = matches[:page_size]
        resources = build_resources(connection, request_context.site, resource_type, records)
    request_context.audit(f"searched {resource_type}", records)

    url = f"{request_context.base_url}/fhir/{resource_type}"
    links = {"self": parameters}
    if records and len(matches) > page_size:
        links["next"] = [*(pair for pair in parameters if pair[0] != "_after"), ("_after", records[-1].id)]
    return build_element(
        resourceType="Bundle",
        type="searchset",
        total=total,
        link=[
            {"relation": relation, "url": f"{url}?{urlencode(query)}".rstrip("?")}
            for relation, query in links.items()
        ],
        entry=[
            {"fullUrl": f"{url}/{resource['id']}", "resource": resource, "search": {"mode": "match"}}
            for resource in resources
        ],
    )


def _build_condition(
    request_context: RequestContext, resource_type: ResourceType, key: str, values: str
) -> ColumnElement[bool]:
    """Return the SQL condition for the search parameter `key`, matching any of the comma-separated `values`.

    `key` may end in `:not` if it is a token parameter. Raises `HttpError` (400) for an unknown parameter, an
    unsupported modifier or an invalid value.
    """
    parameters = RESOURCE_DEFINITIONS[resource_type].parameters
    parameter_name, _, modifier = key.partition(":")
    parameter = parameters.get(parameter_name)
    if key in _RECORD_NUMBER_KEYS:
        patient_column = RESOURCE_DEFINITIONS[resource_type].table.c.patient
        parameter, modifier = SearchParameter("token", make_record_number_filter(patient_column), ""), ""
    if parameter is None:
        raise HttpError(
            400, f"{resource_type} has no search parameter '{parameter_name}'. Use {', '.join(parameters)}."
        )
    if modifier and (modifier, parameter.type) != ("not", "token"):
        raise HttpError(
            400, f"'{key}' is not supported. Use :not for a token, or :identifier for the patient."
        )
    # A reference may be an absolute URL, such as a result's `fullUrl`.
    url_prefix = f"{request_context.base_url}/fhir/" if parameter.type == "reference" else ""
    alternatives = [
        _ESCAPE_PATTERN.sub(r"\1", value).removeprefix(url_prefix) for value in _VALUE_PATTERN.findall(values)
    ]
    try:
        condition = or_(
            false(), *(parameter.build_condition(value, request_context.site.zone) for value in alternatives)
        )
    except ValueError as error:
        raise HttpError(400, f"'{key}' is invalid: {error}.") from None
    return ~condition if modifier else condition


def _parse_page_size(parameters: dict[str, str]) -> int:
    """Return the page size that `_count` and `_summary` request, capped at `MAX_COUNT`.

    Raises `HttpError` (400) if either is invalid.
    """
    summary, count = parameters.get("_summary", "false"), parameters.get("_count", str(DEFAULT_COUNT))
    if summary not in ("count", "false"):
        raise HttpError(400, "_summary must be count or false.")
    if not (count.isascii() and count.isdigit() and len(count) < 10):
        raise HttpError(400, f"_count must be a non-negative integer. The maximum page size is {MAX_COUNT}.")
    return 0 if summary == "count" else min(int(count), MAX_COUNT)
