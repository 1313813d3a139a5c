"""Parses `--set` keys and values into a model's typed settings."""

import shlex
from collections.abc import Iterator, Mapping
from itertools import chain
from typing import Any

from pydantic import ValidationError

from matinee_export.errors import InputError
from matinee_training.config import Settings
from matinee_training.models.registry import get_model_class


def get_setting_keys(settings_type: type[Settings]) -> dict[str, str]:
    """Map each field's name to its `--set` key, which is its alias if it has one."""
    return {name: field.alias or name for name, field in settings_type.model_fields.items()}


def get_overrides(settings: Settings) -> dict[str, Any]:
    """Return the explicitly set values by `--set` key, as `parse_settings` accepts them."""
    return {
        key: getattr(owner, name)
        for key, owner, name in walk_fields(settings)
        if name in owner.model_fields_set
    }


def infer_overrides(fitted: Settings) -> dict[str, Any]:
    """Return the values of a fitted model that are neither defaults nor selected from the data."""
    return {
        key: getattr(owner, name)
        for key, owner, name in walk_fields(fitted)
        if name not in owner.selected_fields
        and getattr(owner, name) != type(owner).model_fields[name].default
    }


def format_model_options(model_name: str, overrides: Mapping[str, Any]) -> str:
    """Return the `--model` and `--set` options, quoted for a shell."""
    assignments = (("--set", f"{key}={value}") for key, value in overrides.items())
    return shlex.join(chain(("--model", model_name), *assignments))


def parse_settings(model_name: str, overrides: Mapping[str, Any]) -> Settings:
    """Validate `overrides`. Values may be strings; a dotted key addresses a nested setting."""
    nested: dict[str, Any] = {}
    for key, value in overrides.items():
        *parents, name = key.replace("-", "_").split(".")
        level = nested
        for parent in parents:
            if not isinstance(level := level.setdefault(parent, {}), dict):
                raise InputError(f"setting {key} conflicts with setting {parent}")
        level[name] = value
    settings_type = get_model_class(model_name).settings_type
    try:
        return settings_type.model_validate(nested, by_alias=True, by_name=False)
    except ValidationError as error:
        detail = error.errors()[0]
        key = ".".join(map(str, detail["loc"]))
        if detail["type"] == "extra_forbidden":
            keys = ", ".join(get_setting_keys(settings_type).values()) or "none"
            raise InputError(f"{model_name} has no setting {key}; valid keys: {keys}") from error
        raise InputError(f"setting {key or 'of ' + model_name}: {detail['msg']}") from error


def walk_fields(settings: Settings, prefix: str = "") -> Iterator[tuple[str, Settings, str]]:
    """Yield each scalar setting's dotted key, the settings that contain it, and its field name."""
    for name, key in get_setting_keys(type(settings)).items():
        if isinstance(value := getattr(settings, name), Settings):
            yield from walk_fields(value, f"{prefix}{key}.")
        else:
            yield prefix + key, settings, name
