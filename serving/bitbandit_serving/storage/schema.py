"""Making a service's tables, or bringing older ones up to date."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import sqlalchemy as sa

from bitbandit_protocol.errors import Invalid

if TYPE_CHECKING:
    from alembic.operations import Operations

# Every release reads this table first, so its shape never changes.
STAMP = sa.Table(
    "schema_stamp",
    sa.MetaData(),
    sa.Column("service", sa.Text, primary_key=True),
    sa.Column("version", sa.Integer, nullable=False),
    sa.Column("syncs", sa.BigInteger, nullable=False, default=0),
)


@dataclass(frozen=True)
class Schema:
    """`migrations` are in order: the first takes schema 1 to schema 2."""

    service: str
    tables: sa.MetaData
    migrations: Sequence[Callable[["Operations"], None]]

    @property
    def version(self) -> int:
        return 1 + len(self.migrations)

    def prepare(self, connection: sa.Connection) -> None:
        """The caller holds one transaction around this, so a migration is all or nothing."""
        if not sa.inspect(connection).has_table(STAMP.name):
            STAMP.create(connection)
            self.tables.create_all(connection, checkfirst=False)
            connection.execute(STAMP.insert().values(service=self.service, version=self.version))
        service, version, _ = connection.execute(STAMP.select()).one()
        if service != self.service:
            raise Invalid(f"this database belongs to a {service}, not a {self.service}")
        if version > self.version:
            raise Invalid(
                f"the database has schema {version}, and this release reads up to {self.version}; "
                "upgrade bitbandit"
            )
        if version < self.version:
            # Alembic is slow to import, and most starts do not need it.
            from alembic.migration import MigrationContext
            from alembic.operations import Operations

            operations = Operations(MigrationContext.configure(connection))
            for migrate in self.migrations[version - 1 :]:
                migrate(operations)
            connection.execute(STAMP.update().values(version=self.version))
