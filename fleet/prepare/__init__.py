"""Make hosts ready for a launch. Nothing here starts or stops a server."""
