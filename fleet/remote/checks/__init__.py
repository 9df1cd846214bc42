"""Gather the facts that the checks judge."""
