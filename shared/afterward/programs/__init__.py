"""The registry of programs, loaded from the modules of `afterward.programs.declared`."""

from collections.abc import Iterable
from importlib import import_module
from pkgutil import iter_modules

from afterward.errors import UserError
from afterward.programs import declared
from afterward.programs.program import Program


def index_by_name(programs: Iterable[Program]) -> dict[str, Program]:
    """Return `programs` by name. Raises `ValueError` if two have the same name."""
    programs_by_name: dict[str, Program] = {}
    for program in programs:
        if programs_by_name.setdefault(program.name, program) is not program:
            raise ValueError(f"Two programs are declared as {program.name}. Names must be unique.")
    return programs_by_name


PROGRAMS = index_by_name(
    program
    for module in iter_modules(declared.__path__)
    for program in import_module(f"{declared.__name__}.{module.name}").DECLARED
)


def get_program(name: str) -> Program:
    """Return the program called `name`. Raises `UserError`, listing the valid names, if there is none."""
    if name not in PROGRAMS:
        raise UserError(f"There is no program '{name}'. Choose from: {', '.join(PROGRAMS)}.")
    return PROGRAMS[name]
