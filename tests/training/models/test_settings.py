import pytest

from matinee_training.models.registry import get_model_class


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("user-knn", {"neighbours": 7, "kept": 9, "fallback": 0.5, "peer_ratings": 3000}),
        ("biased-mf", {"regularisation": 2.0, "patience": 9, "seasons": True}),
        ("ncf", {"regularisation": 2.0}),
    ],
)
def test_settings_parse_and_serialize_by_public_key(name, values):
    settings = get_model_class(name).settings_type.model_validate(values)
    assert settings.model_dump(mode="json").items() >= values.items()
    assert settings.model_dump(exclude_unset=True) == values


def test_nested_settings_serialize_by_public_key():
    values = {"rating_model": "mf", "rating": {"regularisation": 2.0}}
    settings = get_model_class("two-stage").settings_type.model_validate(values)
    assert settings.model_dump(mode="json")["rating"]["regularisation"] == 2
