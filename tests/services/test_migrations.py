"""Migrations end at today's tables, and are all or nothing."""

import tarfile
from contextlib import closing
from dataclasses import replace

import pytest
import sqlalchemy as sa

from bitbandit_controller.store import migrations as controller
from bitbandit_decision_maker.store import migrations as decision_maker
from bitbandit_serving.storage.database import Database, column, key
from bitbandit_serving.storage.schema import STAMP, Schema
from tests.postgres import throwaway_database
from tests.released.scenario import FIXTURES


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


def tables_in(path):
    inspector = sa.inspect(sa.create_engine(f"sqlite:///{path}", poolclass=sa.NullPool))
    return {
        table: (
            {
                (c["name"], str(c["type"]), c["nullable"], c["primary_key"])
                for c in inspector.get_columns(table)
            },
            {index["name"] for index in inspector.get_indexes(table)},
        )
        for table in inspector.get_table_names()
    }


@pytest.mark.parametrize("schema", [controller.SCHEMA, decision_maker.SCHEMA])
def test_a_released_database_is_migrated_to_todays_tables(schema, tmp_path):
    with tarfile.open(FIXTURES / "sqlite.tar.xz") as archive:
        # Python before 3.11.4 has no filters.
        archive.extraction_filter = getattr(tarfile, "data_filter", None)
        archive.extractall(tmp_path / "old")
    (old,) = (tmp_path / "old").rglob(f"{schema.service}.sqlite")
    for folder in (old.parent, tmp_path):
        Database(schema, folder).close()
    assert tables_in(old) == tables_in(tmp_path / old.name)
