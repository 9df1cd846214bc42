"""The public functions of `fleet`. This is the last layer that knows about simulation."""
