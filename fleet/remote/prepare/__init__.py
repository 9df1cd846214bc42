"""Images, forks, weights, mounts and kernel settings."""
