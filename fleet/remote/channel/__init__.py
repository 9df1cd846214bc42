"""The hosts' end of the SSH channel: the importer, the wire format and the helper."""
