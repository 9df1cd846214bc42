"""The life of a deployment's processes: observe them, decide what must change, apply that, and prove the result."""
