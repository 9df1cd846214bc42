"""Reads shell scripts by tracing what they would do. Nothing in them is ever run."""
