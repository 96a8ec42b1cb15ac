"""The SQLite event log: schema, writer and queries."""
