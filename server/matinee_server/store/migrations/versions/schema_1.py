"""The baseline. It has no `upgrade`, because new stores are created from `schema.py`."""

revision = "1"
down_revision = None
