"""Candidate sources. Each implements `stages.Retriever`, and `list_types` selects one."""
