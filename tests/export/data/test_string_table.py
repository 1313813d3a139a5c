from hypothesis import given
from hypothesis import strategies as st

from matinee_export.data.string_table import IdTable, serialize_ids


@given(st.lists(st.text(), unique=True, min_size=2))
def test_id_table_maps_ids_to_indices_and_back(texts):
    ids = IdTable(serialize_ids(texts[1:]))
    assert list(ids) == texts[1:]
    assert [ids.get_index(text) for text in texts] == [None, *range(len(texts) - 1)]
