"""Write, read and search the logs of processes."""
