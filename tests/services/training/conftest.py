import pytest

from afterward.site_config.schema import Site
from afterward_training.pipeline import train_version
from afterward_training.recipe_types import TrainingOptions


@pytest.fixture
def train_fixed(tmp_path):
    """A function that trains a version into `tmp_path` with fixed hyperparameters, and returns its name."""

    def train_fixed_version(table, program="heart-failure", **options):
        return train_version(program, table, Site(), tmp_path, TrainingOptions(fixed=True, **options))

    return train_fixed_version
