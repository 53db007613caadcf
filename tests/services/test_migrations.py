"""Migrations end at today's tables, and are all or nothing."""

from contextlib import closing
from dataclasses import replace

import pytest
import sqlalchemy as sa

from bitbandit_serving.storage.database import Database, column, key
from bitbandit_serving.storage.schema import STAMP, Schema
from tests.postgres import throwaway_database


@pytest.fixture(params=["sqlite", "postgresql"])
def url(request, tmp_path):
    if request.param == "sqlite":
        yield f"sqlite:///{tmp_path}/any.sqlite"
    else:
        with throwaway_database() as address:
            yield address


def test_a_migration_that_fails_half_way_changes_nothing(url, tmp_path):
    things = sa.Table("things", sa.MetaData(), key("id"), column("size"))
    first = Schema("service", things.metadata, [])
    with closing(Database(first, tmp_path, url)) as database, database.transaction() as transaction:
        transaction.write(things.insert(), id=1, size=5)

    def widen(operations):
        operations.add_column("things", sa.Column("colour", sa.Text))
        operations.execute("UPDATE things SET size = 6")

    def fail(operations):
        raise OSError("the power went")

    def opened(schema):
        with (
            closing(Database(schema, tmp_path, url)) as database,
            database.transaction() as reading,
        ):
            version = reading.value(sa.select(STAMP.c.version))
            return version, reading.rows(sa.text("SELECT * FROM things"))

    with pytest.raises(OSError, match="power"):
        opened(replace(first, migrations=[widen, fail]))
    assert opened(first) == (1, [(1, 5)])
    assert opened(replace(first, migrations=[widen])) == (2, [(1, 6, None)])
