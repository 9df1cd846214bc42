"""Start, watch and stop a deployment's processes."""
