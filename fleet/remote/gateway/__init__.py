"""The HTTP front that owns the endpoint's port, and the calls that point it at a proxy."""
