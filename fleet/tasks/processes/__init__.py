"""The life of a deployment's processes: what the tasks claim, compare, record, stop, launch and verify do."""
