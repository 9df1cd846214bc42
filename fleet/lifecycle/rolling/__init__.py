"""Changes behind a gateway. `switch` does the I/O, and the other files are pure."""
