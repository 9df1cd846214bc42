"""What a sweep tries, in which order, and what wins. Pure."""
