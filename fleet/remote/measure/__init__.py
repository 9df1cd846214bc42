"""The client that makes load beside an endpoint."""
