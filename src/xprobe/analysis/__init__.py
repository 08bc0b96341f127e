"""Pairing and statistics. Events stay in DuckDB; the SQL is in sql/."""
