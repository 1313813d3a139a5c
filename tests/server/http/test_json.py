import json
import math

import pytest
from google.protobuf import json_format
from google.protobuf.message_factory import GetMessageClass
from hypothesis import given, settings
from hypothesis import strategies as st

from matinee.v1 import admin_pb2, catalog_pb2, feedback_pb2
from matinee.v1 import recommender_pb2 as pb
from matinee_server.api.errors import Code, StatusError, convert_to_status
from matinee_server.domain.errors import RequestError
from matinee_server.http.json_decoding import decode_json
from matinee_server.http.json_encoding import encode_json

MESSAGES = [
    message
    for module in (pb, feedback_pb2, catalog_pb2, admin_pb2)
    for message in module.DESCRIPTOR.message_types_by_name.values()
]
WELL_KNOWN_VALUES = {
    "Timestamp": st.fixed_dictionaries(
        {"seconds": st.integers(0, 1 << 33), "nanos": st.integers(0, 999_999_999)}
    ),
    "FieldMask": st.just({"paths": ["title", "available_from"]}),
}


def build_field_strategy(field):
    if (message := field.message_type) and message.GetOptions().map_entry:
        values = build_field_strategy(message.fields_by_name["value"])
        return st.dictionaries(st.text(max_size=3), values, max_size=2)
    if message:
        values = build_message_strategy(message)
    elif field.enum_type:
        values = st.sampled_from([*field.enum_type.values_by_number])
    else:
        values = {
            field.TYPE_STRING: st.text(max_size=4),
            field.TYPE_BOOL: st.booleans(),
            field.TYPE_INT32: st.integers(-(1 << 31), (1 << 31) - 1),
            field.TYPE_INT64: st.integers(-(1 << 63), (1 << 63) - 1),
            field.TYPE_FLOAT: st.floats(-(2.0**100), 2.0**100, width=32) | st.just(-math.inf),
            field.TYPE_DOUBLE: st.floats(allow_nan=False),
        }[field.type]
    return st.lists(values, max_size=2) if field.is_repeated else values


def build_message_strategy(descriptor):
    if descriptor.name in WELL_KNOWN_VALUES:
        return WELL_KNOWN_VALUES[descriptor.name]
    fields = {field.name: build_field_strategy(field) for field in descriptor.fields}
    return st.fixed_dictionaries({}, optional=fields)


@pytest.mark.parametrize("descriptor", MESSAGES, ids=lambda descriptor: descriptor.name)
@settings(max_examples=8)
@given(data=st.data())
def test_codec_agrees_with_json_format(descriptor, data):
    message_type = GetMessageClass(descriptor)
    message = message_type(**data.draw(build_message_strategy(descriptor)))
    assert json_format.Parse(encode_json(message), message_type()) == message
    assert json.loads(encode_json(message)).keys() == json_format.MessageToDict(message).keys()
    for is_snake_case in (False, True):
        text = json_format.MessageToJson(message, preserving_proto_field_name=is_snake_case)
        assert decode_json(message_type, text.encode()) == message


def test_numbers_are_encoded_by_their_type():
    response = pb.GetModelResponse(users=3, candidate_share=4.2, scale={"low": math.nan})
    expected = {"scale": {"low": "NaN"}, "users": "3", "candidateShare": 4.2}
    assert json.loads(encode_json(response)) == expected


def test_quoted_numbers_enum_numbers_and_null_are_accepted():
    text = b'{"count": "5", "diversity": "0.5", "filter": null, "history": [{"thumb": 1}]}'
    expected = pb.RecommendRequest(count=5, diversity=0.5, history=[{"thumb": "THUMB_UP"}])
    assert decode_json(pb.RecommendRequest, text) == expected


@pytest.mark.parametrize(
    ("text", "expected_field"),
    [
        ('{"filtre": {}}', "filtre"),
        ('{"filter": {"genre": null}}', "filter.genre"),
        ('{"filter": []}', "filter"),
        ('{"filter": ""}', "filter"),
        ('{"filter": {"genres": "Drama"}}', "filter.genres"),
        ('{"filter": {"genres": [null]}}', "filter.genres[0]"),
        ('{"filter": {"labels": ["kids"]}, "filter": {}}', "filter"),
        ('{"filter": {"movieIds": ["1"], "movie_ids": []}}', "filter.movie_ids"),
        ('{"history": [{}, {"rating": true}]}', "history[1].rating"),
        ('{"history": [{"rating": 1, "thumb": "THUMB_UP"}]}', "history[0].thumb"),
        ('{"history": [{"thumb": "UP"}]}', "history[0].thumb"),
        ('{"history": [{"eventTime": "yesterday"}]}', "history[0].event_time"),
        ('{"userId": 53}', "user_id"),
        ('{"userId": "\\ud800"}', "user_id"),
        ('{"\\ud800": 1}', "?"),
        ('{"count": 1.5}', "count"),
        ('{"count": 2147483648}', "count"),
        ('{"explain": "true"}', "explain"),
        ("[]", ""),
        ("{", ""),
        pytest.param("[" * 500_000, "", id="deep nesting"),
    ],
)
def test_invalid_value_names_its_field(text, expected_field):
    with pytest.raises((RequestError, StatusError)) as raised:
        decode_json(pb.RecommendRequest, text.encode())
    status = convert_to_status(raised.value)
    assert (status.code, status.field) == (Code.INVALID_ARGUMENT, expected_field)
