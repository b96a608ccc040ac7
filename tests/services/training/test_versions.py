import polars as pl
import pytest

from afterward.errors import UserError
from afterward.models.promotion import get_serving_version, promote_version, rollback_promotion
from afterward.models.registry import ModelRegistry
from afterward.programs import PROGRAMS
from afterward.site_config.schema import Site
from afterward_training.modeling.splits import split_by_patient
from afterward_training.prediction import predict_table
from afterward_training.recalibration import recalibrate_version
from afterward_training.tables.labeled_rows import build_labeled_dataset
from afterward_training.tables.reader import normalize_table
from tests.support.training_fixtures import generate_discharges, store_linear_model

PROGRAM = "heart-failure"


@pytest.fixture
def registry(tmp_path):
    return ModelRegistry(tmp_path)


@pytest.mark.parametrize("worse_first", [False, True])
def test_worse_version_is_rejected_without_an_override_reason(train_fixed, registry, worse_first):
    table = generate_discharges(3000)
    ignored = {"good": (), "worse": ("sodium_last", "admissions_365d")}
    # A version is compared with earlier ones when it is stored, so both orders matter.
    versions = {
        name: train_fixed(table, ignored=ignored[name]) for name in sorted(ignored, reverse=worse_first)
    }
    promote_version(registry, PROGRAM, versions["good"])
    with pytest.raises(UserError, match=f"It is worse than {versions['good']} on the same"):
        promote_version(registry, PROGRAM, versions["worse"])
    assert get_serving_version(registry, PROGRAM) == versions["good"]

    promote_version(registry, PROGRAM, versions["worse"], "The sodium feed ends on Monday")
    assert registry.read_promotion_log(PROGRAM)[-1].why == "The sodium feed ends on Monday"
    assert rollback_promotion(registry, PROGRAM) == versions["good"]
    assert rollback_promotion(registry, PROGRAM) is None
    with pytest.raises(UserError, match="nothing to undo"):
        rollback_promotion(registry, PROGRAM)


def test_equal_version_is_promoted_and_uncompared_version_is_not(train_fixed, registry):
    table = generate_discharges(3000)
    promote_version(registry, PROGRAM, train_fixed(table))
    promote_version(registry, PROGRAM, train_fixed(table))
    with pytest.raises(UserError, match="not been compared with v2"):
        promote_version(registry, PROGRAM, train_fixed(table.drop("age")))


def test_miscalibrated_version_is_rejected(train_fixed, registry):
    table = generate_discharges(1500)
    dataset = build_labeled_dataset(normalize_table(table), Site().zone)
    held_out = dataset.row_indices[split_by_patient(dataset, PROGRAMS[PROGRAM]).held_out]
    version = train_fixed(table.with_columns(table["label"].clone().scatter(held_out[::2], 1)))
    with pytest.raises(UserError, match=r"Acceptable calibration is not shown.*observed to expected"):
        promote_version(registry, PROGRAM, version)


def test_version_name_cannot_escape_the_program_directory(registry):
    store_linear_model(registry.root, "cancer-48h", age=0.01)
    with pytest.raises(UserError, match="holds no heart-failure"):
        promote_version(registry, PROGRAM, "../cancer-48h/v1")


def test_failed_write_leaves_no_version(registry):
    manifest = registry.read_manifest(PROGRAM, store_linear_model(registry.root, PROGRAM, age=0.01))
    with pytest.raises(OSError):
        registry.add_version(
            manifest, lambda staging_directory, _: (staging_directory / "no/such/directory").write_text("")
        )
    assert [path.name for path in (registry.root / PROGRAM).iterdir()] == ["v1"]


def test_lace_is_recalibrated_from_a_few_events(registry):
    table, program = generate_discharges(120, base=-0.5), "general-discharge"
    before = predict_table(program, normalize_table(table), registry.root)["probability"]
    version = recalibrate_version(PROGRAMS[program], table, Site(), registry.root)
    after = predict_table(program, normalize_table(table), registry.root)["probability"]

    assert before.mean() < table["label"].mean() / 2
    assert after.mean() == pytest.approx(table["label"].mean(), abs=1e-4)
    assert after.rank().equals(before.rank())
    assert not registry.read_manifest(program, version).validated_here
    with pytest.raises(UserError, match="Too few events"):
        promote_version(registry, program, version)
    promote_version(registry, program, version, "Better than another country's rates")
    assert rollback_promotion(registry, program) == "lace"


def test_a_recalibrated_model_follows_the_new_rate_and_stays_simulated(train_fixed, registry):
    train_fixed(generate_discharges().with_columns(meta_htest=1))
    other_site_table = generate_discharges(seed=1, base=0)
    version = recalibrate_version(PROGRAMS[PROGRAM], other_site_table, Site(), registry.root)
    risks = predict_table(PROGRAM, normalize_table(other_site_table), registry.root)["probability"]
    assert risks.mean() == pytest.approx(other_site_table["label"].mean(), abs=0.01)
    assert registry.read_manifest(PROGRAM, version).simulated
    page = (registry.get_version_path(PROGRAM, version) / "report.html").read_text(encoding="utf-8")
    assert "Is it better than LACE?" in page and "model card of v1 still apply" in page


def test_recalibration_rejects_training_rows(train_fixed, registry):
    table = generate_discharges()
    train_fixed(table)
    with pytest.raises(UserError, match="trained on these very rows"):
        recalibrate_version(PROGRAMS[PROGRAM], table, Site(), registry.root)
    dataset = build_labeled_dataset(normalize_table(table), Site().zone)
    training_rows = table[dataset.row_indices[split_by_patient(dataset, PROGRAMS[PROGRAM]).training]]
    for seen_rows in (training_rows.with_columns(pl.col("age") + 1), training_rows.drop("as_of")):
        with pytest.raises(UserError, match="v1 may have been fitted on them"):
            recalibrate_version(PROGRAMS[PROGRAM], seen_rows, Site(), registry.root)


@pytest.mark.parametrize("points", [99, -9999])
def test_out_of_range_lace_points_are_rejected(registry, points):
    table, program = normalize_table(generate_discharges(120).with_columns(lace=points)), "general-discharge"
    with pytest.raises(UserError, match="0 to 19 points, but row 1"):
        predict_table(program, table, registry.root)
    with pytest.raises(UserError, match="0 to 19 points, but row 1"):
        recalibrate_version(PROGRAMS[program], table, Site(), registry.root)


def test_constant_model_is_rejected(train_fixed, registry):
    table = generate_discharges(100).select("patient", "label", odd_one_out=pl.int_range(pl.len()) == 0)
    with pytest.raises(UserError, match="everyone the same risk"):
        promote_version(registry, PROGRAM, train_fixed(table))
