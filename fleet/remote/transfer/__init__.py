"""Each party's end of a transfer. The controller runs the same code when it sends or receives."""
