"""Throwaway databases on the PostgreSQL server that BITBANDIT_TEST_DATABASE_URL names."""

import os
import uuid
from contextlib import contextmanager

import psycopg
import pytest
import sqlalchemy as sa

SERVER_VARIABLE = "BITBANDIT_TEST_DATABASE_URL"


def on_server(statement, *parameters):
    with psycopg.connect(os.environ[SERVER_VARIABLE], autocommit=True) as connection:
        connection.execute(statement, parameters)


@contextmanager
def throwaway_database():
    """The URL of an empty database, which is dropped afterwards. With no server, a skip."""
    if not (server := os.environ.get(SERVER_VARIABLE)):
        pytest.skip(f"needs a PostgreSQL server: set {SERVER_VARIABLE} to its URL")
    name = f"bitbandit_{uuid.uuid4().hex}"
    on_server(f"CREATE DATABASE {name}")
    try:
        yield sa.make_url(server).set(database=name).render_as_string(hide_password=False)
    finally:
        on_server(f"DROP DATABASE {name} WITH (FORCE)")
