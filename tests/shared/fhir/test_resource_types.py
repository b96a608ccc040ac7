from typing import get_args

from afterward.domain_types import READ_TYPES
from afterward.fhir.resources import SupportedResource


def test_read_types_names_every_resource_that_the_parser_decodes():
    assert {resource_type.__name__ for resource_type in get_args(SupportedResource)} == READ_TYPES
