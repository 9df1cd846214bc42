"""Workloads, statistics, searches and comparisons. Only load.py talks to hosts, and only runs.py stores anything."""
