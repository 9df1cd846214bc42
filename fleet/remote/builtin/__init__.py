"""What the general tasks of a playbook do on a host."""
