"""Reads shell scripts by following them in the head: nothing in them is ever run."""
