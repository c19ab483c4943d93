"""Fixtures for the tests of the graph."""

import os
import secrets

import pytest
import sqlalchemy as sql


@pytest.fixture
def postgres():
    """The URL of a new, empty database."""
    if not (address := os.environ.get("KBTOOLS_TEST_POSTGRES")):
        pytest.skip("set KBTOOLS_TEST_POSTGRES to the URL of a server on which tests may create databases")
    admin, name = sql.create_engine(address, isolation_level="AUTOCOMMIT"), f"test_{secrets.token_hex(4)}"
    with admin.connect() as connection:
        connection.exec_driver_sql(f"CREATE DATABASE {name}")
        yield admin.url.set(database=name).render_as_string(hide_password=False)
        connection.exec_driver_sql(f"DROP DATABASE {name} WITH (FORCE)")


@pytest.fixture(params=["sqlite", "postgres"])
def db(request, tmp_path):
    return request.getfixturevalue("postgres") if request.param == "postgres" else f"sqlite:///{tmp_path}/team.sqlite"
