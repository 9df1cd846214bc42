"""The verbs. Each reads as its procedure, blocks, returns a typed result and prints nothing."""
