import json

import numpy as np
import polars as pl
import pytest
from typer.testing import CliRunner

from matinee_export.errors import InputError
from matinee_training.data.loader import read_raw_dataset
from matinee_training.data.raw_dataset import build_dataset
from matinee_workflows import evaluate
from matinee_workflows.cli import app
from matinee_workflows.evaluation.holdout import Holdout, evaluate_holdout
from matinee_workflows.inference.loaded_model import open_model
from tests.support.live_engine import open_engine
from tests.support.planted_data import USER_COUNT, generate_planted_ratings

RATINGS, MOVIES = generate_planted_ratings()


def run_evaluate(*arguments):
    return CliRunner().invoke(app, ["evaluate", *map(str, arguments)], catch_exceptions=False)


def write_csv_file(frame, path):
    frame.write_csv(path)
    return path


def test_test_file_metrics_match_the_model_that_train_produces(trained, tmp_path):
    test = generate_planted_ratings(seed=1)[0].head(900)
    new_pairs = test.join(RATINGS, on=["user_id", "movie_id"], how="anti")
    result = run_evaluate(
        *(
            write_csv_file(RATINGS, tmp_path / "train.csv"),
            "--test",
            write_csv_file(test, tmp_path / "test.csv"),
        ),
        *(
            "--movies",
            write_csv_file(MOVIES, tmp_path / "movies.csv"),
            "--model",
            "biased-mf",
            "--json",
        ),
    )
    evaluation = json.loads(result.stdout)
    model = open_model(trained("biased-mf"))
    predicted = model.predict_pairs(list(new_pairs["user_id"]), list(new_pairs["movie_id"])).ratings
    model_metrics, baseline_metrics = (
        evaluation["models"][name]["metrics"] for name in ("biased-mf", "popular")
    )
    actual = new_pairs["rating"].to_numpy()
    assert model_metrics["mae"]["value"] == pytest.approx(
        np.abs(predicted - actual).mean(), abs=1e-4
    )
    assert baseline_metrics["mae"]["value"] == pytest.approx(
        np.abs(RATINGS["rating"].mean() - actual).mean()
    )
    assert model_metrics["ndcg"]["low"] > baseline_metrics["ndcg"]["high"]
    assert (evaluation["test_events"], evaluation["good_rating"]) == (len(new_pairs), 4)
    assert f"{len(test) - len(new_pairs)} test events are of pairs in the training" in result.stderr


def test_split_given_prints_confusion_tables_and_reports_curves(tmp_path):
    result = run_evaluate(
        *(
            write_csv_file(RATINGS, tmp_path / "ratings.csv"),
            "--model",
            "popular",
            "--split",
            "given:3",
        ),
        *("--folds", 2, "--good-rating", 5, "--report", tmp_path / "report.html"),
    )
    assert (
        f"{27 * USER_COUNT:,} events of {USER_COUNT} users. A rating of 5 or more" in result.stdout
    )
    rows = np.array([line.split() for line in result.stdout.splitlines()[-6:]], float)
    lengths, true_positives, false_positives, false_negatives = rows[:, :4].T
    assert lengths.tolist() == [1, 3, 5, 10, 15, 20]
    assert true_positives + false_positives == pytest.approx(lengths, abs=0.011)
    five_star_count = (RATINGS["rating"] == 5).sum() / USER_COUNT
    assert true_positives + false_negatives == pytest.approx(five_star_count * 27 / 30, abs=0.2)
    assert "<h3>ROC</h3>" in (tmp_path / "report.html").read_text()


def test_settings_apply_to_every_model_that_has_them_unless_qualified():
    settings = {"mf:factors": 3, "factors": 5, "sweeps": 2}
    evaluation = evaluate(
        RATINGS.head(600), models=["popular", "mf", "bayes-mf"], settings=settings
    )
    assert evaluation.split.startswith("after:")
    assert [
        (name, result.settings.get("factors")) for name, result in evaluation.models.items()
    ] == [
        ("mf", 3),
        ("bayes-mf", 5),
        ("trending", None),
        ("popular", None),
    ]
    assert list(evaluation.group_by_metric()["within_80"]) == ["bayes-mf"]


def test_evaluate_treats_implicit_feedback_as_relevant_and_omits_rating_metrics():
    evaluation = evaluate(RATINGS.select("user_id", "movie_id"), models=["popular"], most_users=50)
    assert (evaluation.split, evaluation.good_rating, evaluation.test_users) == ("random", None, 50)
    assert list(evaluation.group_by_metric()) == [
        "ndcg",
        "precision",
        "recall",
        "hit_rate",
        "coverage",
    ]


@pytest.mark.parametrize("watches", ["data", "test"])
def test_evaluate_treats_all_events_as_relevant_if_either_file_has_no_ratings(watches):
    files = {"data": RATINGS[::2], "test": RATINGS[1::2]}
    files[watches] = files[watches].drop("rating")
    evaluation = evaluate(**files, models=["popular"], confusion=True)
    row = evaluation.models["popular"].confusion[0]
    assert evaluation.good_rating is None
    assert row.true_positives + row.false_negatives == pytest.approx(15)


def test_evaluate_includes_users_and_movies_that_only_the_test_file_has():
    test = pl.DataFrame({"user_id": ["new", "u1"], "movie_id": ["m1", "new"], "rating": [5, 4]})
    evaluation = evaluate(RATINGS, models=["popular"], test=test)
    mean_error = 4.5 - RATINGS["rating"].mean()
    assert evaluation.models["popular"].metrics["mae"].value == pytest.approx(mean_error)
    assert evaluation.test_users == 2


def test_holdout_has_no_metrics_when_empty_and_samples_users_by_seed(trained):
    dataset = build_dataset(read_raw_dataset(RATINGS, MOVIES)[0])
    engine = open_engine(trained("popular"))
    assert (
        evaluate_holdout(engine, dataset, dataset.select_events(np.zeros(len(RATINGS), bool))) == {}
    )
    assert "rmse" not in Holdout(dataset, dataset, max_users=5).compute_metrics(engine)
    first, same_seed, other_seed = (
        set(Holdout(dataset, dataset, 5, seed).test_events.users) for seed in (1, 1, 2)
    )
    assert first == same_seed != other_seed
    assert len(first) == 5


@pytest.mark.parametrize(
    ("options", "expected_error"),
    [
        ({"models": ["svd"]}, "no model 'svd'"),
        ({"settings": {"depth": 3}}, "mf has no setting depth"),
        ({"settings": {"ncf:factors": 3}}, "ncf is not among the models"),
        ({"test": RATINGS, "folds": 2}, "without --split and --folds"),
        ({"test": RATINGS}, "also in the training data"),
        ({"good_rating": 8}, "the scale is 1 to 5"),
    ],
)
def test_evaluate_rejects_invalid_input_before_fitting(options, expected_error):
    with pytest.raises(InputError, match=expected_error):
        evaluate(RATINGS, **{"models": ["mf"]} | options, report=pytest.fail)


def test_report_option_never_overwrites_a_data_file(tmp_path):
    data = write_csv_file(RATINGS, tmp_path / "ratings.csv")
    with pytest.raises(InputError, match=r"ends in \.html"):
        run_evaluate(data, "--report", data)
    assert pl.read_csv(data).equals(RATINGS)


@pytest.mark.parametrize(
    ("user_ids", "movie_ids", "expected"),
    [
        (["new", "u1"], ["m1", "new"], ["1 of 2 test users", "1 of 2 test movies"]),
        (["x1", "x2"], ["m1", "m2"], ["warning: 2 of 2 test users"]),
        (["u1", "u2"], ["x1", "x2"], ["warning: 2 of 2 test movies"]),
    ],
)
def test_evaluate_counts_test_ids_without_training_events(user_ids, movie_ids, expected):
    test = pl.DataFrame({"user_id": user_ids, "movie_id": movie_ids, "rating": [5, 4]})
    messages = []
    evaluate(RATINGS, models=["popular"], test=test, say=messages.append)
    parts = [message.partition(" have no training event") for message in messages]
    assert [counts for counts, separator, _ in parts if separator] == expected


def test_evaluate_counts_held_out_watches_beside_a_rating():
    watches = pl.DataFrame({"user_id": "new", "movie_id": [f"m{n}" for n in range(150)]})
    test = pl.concat([watches, RATINGS[:1].with_columns(user_id=pl.lit("rater"))], how="diagonal")
    evaluation = evaluate(
        RATINGS, models=["popular"], test=test.with_columns(pl.col("rating") * 0 + 1)
    )
    assert evaluation.models["popular"].metrics["hit_rate"].value == 1


def test_report_option_never_overwrites_an_input_through_a_link(tmp_path):
    data = write_csv_file(RATINGS, tmp_path / "ratings.csv")
    (link := tmp_path / "report.html").symlink_to(data)
    with pytest.raises(InputError, match="it is the input file"):
        run_evaluate(data, "--report", link)
    assert pl.read_csv(data).equals(RATINGS)
