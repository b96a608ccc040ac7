"""Routes of the FHIR API: metadata, read, search and Task update."""

from email.utils import formatdate
from typing import Annotated, Any
from urllib.parse import parse_qsl

from fastapi import APIRouter, Depends, Header, Request

from afterward.database.repository import read_assessment, read_task
from afterward.database.task_updates import TaskConflictError
from afterward.fhir.decoding import FHIR_JSON
from afterward.fhir.output.elements import Json
from afterward.policy.entities import Assessment, Task, to_task_id
from afterward_worklist import actions
from afterward_worklist.api.capabilities import build_capability_statement
from afterward_worklist.api.resource_types import RESOURCE_DEFINITIONS, ResourceType
from afterward_worklist.api.resources import build_resources
from afterward_worklist.api.responses import FhirResponse
from afterward_worklist.api.search import DEFAULT_COUNT, MAX_COUNT, build_search_bundle
from afterward_worklist.api.update import parse_if_match, parse_task_update
from afterward_worklist.http_error import HttpError, make_not_found_error
from afterward_worklist.request_body import ResourceBody, describe_request_body, read_body
from afterward_worklist.request_context import ApiContext, RequestContext, get_base_url

_FORM_MEDIA_TYPE = "application/x-www-form-urlencoded"


def _require_json_format(request: Request) -> None:
    """Raise `HttpError` (406) if the `_format` query parameter requests a format other than JSON."""
    if "json" not in (request.query_params.get("_format") or "json"):
        raise HttpError(406, "Only JSON is served.")


async def _parse_search_body(request_context: ApiContext) -> list[tuple[str, str]]:
    """Return the search parameters in a POST body as `(name, value)` pairs.

    A malformed body raises `HttpError` (400), since ignoring its parameters would match every resource.
    """
    try:
        parameters = parse_qsl(
            (await read_body(request_context.request)).decode().strip(), strict_parsing=True, errors="strict"
        )
    except ValueError:
        raise HttpError(400, f"The body must be {_FORM_MEDIA_TYPE}, in UTF-8.") from None
    if any("\0" in value for _, value in parameters):
        raise HttpError(400, "The body holds a NUL character.")
    return parameters


router = APIRouter(
    prefix="/fhir",
    tags=["FHIR R4"],
    dependencies=[Depends(_require_json_format)],
    default_response_class=FhirResponse,
    responses={"4XX": {"description": "An OperationOutcome"}},
)


@router.get("/metadata", name="metadata", summary="The CapabilityStatement")
def get_capability_statement(request: Request) -> FhirResponse:
    return FhirResponse(
        build_capability_statement(get_base_url(request), request.app.state.dependencies.clock())
    )


@router.put("/Task/{id}", summary="Update a Task", openapi_extra=describe_request_body(FHIR_JSON, "The Task"))
def update_task(
    request_context: ApiContext, id: str, body: ResourceBody, if_match: Annotated[str | None, Header()] = None
) -> FhirResponse:
    """Update a Task. `If-Match` is required: a stale version returns 412, and a closed Task returns 422."""
    task, version = actions.get_writable_task(request_context, id), parse_if_match(if_match)
    try:
        if task.version != version or not task.is_open:
            raise TaskConflictError(task)
        action, notes = parse_task_update(
            request_context, task, _load_resource(request_context, "Task", task), body
        )
        return _build_versioned_response(
            request_context, "Task", actions.apply_action(request_context, task, version, action, notes)
        )
    except TaskConflictError as conflict:
        current = conflict.current
        request_context.audit("change not applied", [current], "Update through the API")
        if current.version == version:
            raise HttpError(
                422, f"The Task is {current.status}, and a closed Task is never changed."
            ) from None
        raise HttpError(412, f"The Task is now at version {current.version}. Read it again.") from None


def _register_resource_routes(resource_type: ResourceType) -> None:
    """Add the search, search-by-POST and read routes of `resource_type` to `router`."""

    @router.get(
        f"/{resource_type}",
        name="search",
        summary=f"Search {resource_type}",
        openapi_extra={"parameters": _describe_search_parameters(resource_type)},
    )
    def search_resources(request_context: ApiContext) -> FhirResponse:
        return FhirResponse(build_search_bundle(request_context, resource_type))

    @router.post(
        f"/{resource_type}/_search",
        summary=f"Search {resource_type} by POST",
        openapi_extra=describe_request_body(_FORM_MEDIA_TYPE, "As for GET"),
    )
    def search_by_post(
        request_context: ApiContext,
        body_parameters: Annotated[list[tuple[str, str]], Depends(_parse_search_body)],
    ) -> FhirResponse:
        return FhirResponse(build_search_bundle(request_context, resource_type, body_parameters))

    @router.get(f"/{resource_type}/{{id}}", name="read", summary=f"Read a {resource_type}")
    def read_resource(request_context: ApiContext, id: str) -> FhirResponse:
        record: Task | Assessment | None
        with request_context.database.read() as connection:
            if resource_type == "RiskAssessment":
                record = read_assessment(connection, id)
            else:
                record = read_task(connection, id if resource_type == "Task" else to_task_id(id) or "")
        if record is None or not request_context.principal.read_scope.contains_record(record):
            raise make_not_found_error()
        request_context.audit(f"read {resource_type}", [record])
        return _build_versioned_response(request_context, resource_type, record)


def _describe_search_parameters(resource_type: ResourceType) -> list[dict[str, Any]]:
    """Return the OpenAPI descriptions of the search parameters of `resource_type`."""
    descriptions = {
        key: parameter.documentation
        for key, parameter in RESOURCE_DEFINITIONS[resource_type].parameters.items()
    }
    descriptions["_count"] = f"The page size: default {DEFAULT_COUNT}, maximum {MAX_COUNT}."
    return [
        {"name": key, "in": "query", "description": description, "schema": {"type": "string"}}
        for key, description in descriptions.items()
    ]


def _load_resource(
    request_context: RequestContext, resource_type: ResourceType, record: Task | Assessment
) -> Json:
    """Return `record` as a FHIR resource of `resource_type`, loading a Task's notes from the database."""
    with request_context.database.read() as connection:
        return build_resources(connection, request_context.site, resource_type, [record])[0]


def _build_versioned_response(
    request_context: RequestContext, resource_type: ResourceType, record: Task | Assessment
) -> FhirResponse:
    """Return a response with `record` as a FHIR resource, and its `ETag` and `Last-Modified` headers."""
    headers = {"ETag": f'W/"{record.version}"', "Last-Modified": formatdate(record.modified, usegmt=True)}
    return FhirResponse(_load_resource(request_context, resource_type, record), headers=headers)


for _resource_type in RESOURCE_DEFINITIONS:
    _register_resource_routes(_resource_type)
