"""Standard baseline models, tuned by grid search on inner folds grouped by patient. No Afterward code."""

import numpy as np
import polars as pl
from lightgbm import LGBMClassifier
from sklearn.compose import make_column_transformer
from sklearn.ensemble import RandomForestClassifier
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, StratifiedGroupKFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from threadpoolctl import threadpool_limits

SCORING = {"AUC": "roc_auc", "Average precision": "average_precision"}


def predict_baseline_risks(
    train_table: pl.DataFrame, test_table: pl.DataFrame, seed: int, metric: str = "AUC"
) -> dict[str, np.ndarray]:
    """Fit each baseline on `train_table`, tuned for `metric`, and return its risks for `test_table`."""
    features = train_table.select(pl.exclude("label", "patient", "encounter", "as_of", "^meta_.*$"))
    string_columns = [name for name, dtype in features.schema.items() if dtype == pl.String]
    encoder = make_column_transformer(
        (
            OneHotEncoder(handle_unknown="infrequent_if_exist", min_frequency=10, sparse_output=False),
            string_columns,
        ),
        remainder=make_pipeline(SimpleImputer(strategy="median", add_indicator=True), StandardScaler()),
    )
    fill_missing = pl.col(pl.String).fill_null("missing")
    train_x = encoder.fit_transform(features.with_columns(fill_missing))
    test_x = encoder.transform(test_table.select(features.columns).with_columns(fill_missing))
    labels, patients = train_table["label"].to_numpy(), train_table["patient"].to_numpy()
    inner_folds = list(
        StratifiedGroupKFold(3, shuffle=True, random_state=seed).split(train_x, labels, patients)
    )
    boosting_parameters = {
        "learning_rate": 0.02,
        "colsample_bytree": 0.5,
        "subsample": 0.8,
        "subsample_freq": 1,
    }
    baselines = {
        "Tuned logistic regression": (
            LogisticRegression(max_iter=500),
            {"C": [0.001, 0.003, 0.01, 0.03, 0.1, 0.3, 1]},
        ),
        "Tuned random forest": (
            RandomForestClassifier(200, random_state=seed),
            {"min_samples_leaf": [3, 10, 25]},
        ),
        "Tuned LightGBM": (
            LGBMClassifier(**boosting_parameters, random_state=seed, n_jobs=1, verbose=-1),
            {"num_leaves": [4, 12], "n_estimators": [120, 300], "min_child_samples": [20, 80]},
        ),
    }
    risks = {}
    with threadpool_limits(1):
        for name, (model, grid) in baselines.items():
            search = GridSearchCV(model, grid, scoring=SCORING[metric], cv=inner_folds).fit(train_x, labels)
            risks[name] = search.predict_proba(test_x)[:, 1]
    return risks
