import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from matinee_export.data.rating_scale import RatingScale
from matinee_export.errors import VersionError
from matinee_export.format.manifest import Manifest
from tests.support.versions import make_manifest

MANIFEST = make_manifest().model_copy(update={"scale": RatingScale(0.5, 5.0)})


@pytest.mark.parametrize("format_version", [2, 3])
def test_deserialize_rejects_edited_value(format_version):
    fields = json.loads(MANIFEST.serialize()) | {"format_version": format_version}
    fields["scale"]["high"] = 7.0
    with pytest.raises(VersionError, match=r"v1: manifest\.json is damaged: manifest_checksum"):
        Manifest.deserialize(json.dumps(fields).encode(), "v1")


def test_deserialize_requires_checksum_from_format_3():
    fields = json.loads(MANIFEST.serialize())
    del fields["manifest_checksum"]
    with pytest.raises(VersionError, match="manifest_checksum is missing"):
        Manifest.deserialize(json.dumps(fields).encode(), "v1")


@given(st.dictionaries(st.text(), st.floats() | st.integers(-(2**63), 2**63) | st.text()))
def test_deserialize_accepts_any_settings_in_any_json_layout(settings):
    training = MANIFEST.training.model_copy(update={"settings": settings})
    content = MANIFEST.model_copy(update={"training": training}).serialize()
    reformatted = json.dumps(json.loads(content), sort_keys=True, ensure_ascii=False).encode()
    assert Manifest.deserialize(reformatted, "v1") == Manifest.deserialize(content, "v1")
