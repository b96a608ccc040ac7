"""Training recipes: one module per published study, selected by `Program.recipe`."""

from collections.abc import Callable
from importlib import import_module
from types import ModuleType

from afterward.programs.program import Program
from afterward_training.dataset import Dataset
from afterward_training.modeling.splits import Split, split_by_patient
from afterward_training.recipe_types import Proposal, TrainingContext


def _import_recipe_module(program: Program) -> ModuleType:
    return import_module(f"{__name__}.{program.recipe.replace('-', '_')}")


def get_recipe(program: Program) -> Callable[[TrainingContext], Proposal]:
    """Return the `propose_candidates` function of the recipe of `program`."""
    recipe: Callable[[TrainingContext], Proposal] = _import_recipe_module(program).propose_candidates
    return recipe


def get_split_function(program: Program) -> Callable[[Dataset, Program, tuple[int, ...]], Split]:
    """Return the recipe's `split_dataset` function, or `split_by_patient` if it defines none."""
    return getattr(_import_recipe_module(program), "split_dataset", split_by_patient)
