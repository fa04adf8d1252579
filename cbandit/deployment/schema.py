"""Defines the tables of a database of decisions. Rows are only ever added to those of decisions and rewards."""

from sqlalchemy import BigInteger, Column, DateTime, Double, Integer, MetaData, Table, Text

FORMAT = 1
"""The version of these tables. A change to them needs a new version, and an upgrade from this one."""

tables = MetaData()
_SERIAL = BigInteger().with_variant(Integer, "sqlite")  # SQLite numbers only a key of the type INTEGER
_MOMENT = DateTime(timezone=True)  # SQLite keeps no zone, so every time is written in UTC

about = Table(
    "cbandit_about",
    tables,
    Column("id", Text, primary_key=True),  # by which policies know the database, wherever it moves
    Column("format", Integer, nullable=False),
)

versions = Table(
    "cbandit_versions",
    tables,
    Column("version", Text, primary_key=True),
    Column("time", _MOMENT, nullable=False),  # when it was first loaded
    Column("description", Text, nullable=False),  # a `Version`, as JSON
)

item_tables = Table(
    "cbandit_item_tables",
    tables,
    Column("checksum", Text, primary_key=True),
    Column("content", Text, nullable=False),  # an `ItemTable`, as JSON
)

decisions = Table(
    "cbandit_decisions",
    tables,
    Column("number", _SERIAL, primary_key=True),
    Column("id", Text, nullable=False, unique=True),
    Column("time", _MOMENT, nullable=False, index=True),
    Column("version", Text, nullable=False),
    Column("context", Text, nullable=False),  # JSON
    Column("available", Text),  # a JSON list, or null if every arm or item was on offer
    Column("item_table", Text),  # the checksum of the items that the call brought, if any
    Column("action", Text, nullable=False),  # JSON, so that a number stays a number
    Column("propensity", Double),  # null if it is not known
    Column("page", Text),  # shared by the decisions that fill the slots of one page, and otherwise null
    Column("position", Integer),  # the slot on that page, from 1
)

rewards = Table(
    "cbandit_rewards",
    tables,
    Column("number", _SERIAL, primary_key=True),
    Column("decision", Text, nullable=False, unique=True),  # its id
    Column("time", _MOMENT, nullable=False),
    Column("reward", Double, nullable=False),
)

updates = Table(
    "cbandit_updates",
    tables,
    Column("id", Text, primary_key=True),
    # The update took the decisions within these bounds, so it cannot learn a reward that they get afterwards.
    Column("until", _MOMENT, nullable=False),
    Column("last_decision", BigInteger, nullable=False),
)
