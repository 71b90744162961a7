import json
from dataclasses import fields

import pytest

from hostler.store.codec import RECORD_TYPES, decode, encode, kind_of
from hostler.store.schema import RECORD_TABLES
from tests.store.support import machine, one_of_each


@pytest.mark.parametrize("record", one_of_each(), ids=kind_of)
def test_a_record_comes_back_from_json_with_the_same_values_and_types(record):
    back = decode(kind_of(record), json.loads(json.dumps(encode(record))))
    for field in fields(record):
        before, after = getattr(record, field.name), getattr(back, field.name)
        assert (before, type(before)) == (after, type(after))


def test_every_kind_of_record_has_a_table():
    assert RECORD_TYPES.keys() == RECORD_TABLES.keys()


def test_volatile_fields_are_forgotten():
    record = machine()
    record.calling = True
    assert decode("machine", encode(record)).calling is False


def test_a_field_can_be_added_or_removed_without_a_migration():
    data = encode(machine()) | {"removed_since": 1}
    del data["slots"]
    assert decode("machine", data).slots == 1
