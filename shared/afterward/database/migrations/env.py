"""Alembic's entry point. `Database.migrate` supplies the connection, with its transaction and lock."""

from alembic import context

context.configure(connection=context.config.attributes["connection"], transactional_ddl=True)
context.run_migrations()
