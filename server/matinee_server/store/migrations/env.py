"""Alembic's entry point."""

from alembic import context

context.configure(context.config.attributes["connection"], version_table="matinee_alembic_version")
context.run_migrations()
