"""What `fleet watch` keeps, reads and saves on a host."""
