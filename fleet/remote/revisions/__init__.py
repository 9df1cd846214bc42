"""The hosts' side of fleet/lifecycle/revisions/."""
