"""Parses and runs plays in Ansible's spelling. It is handed its tasks and knows nothing of inference."""
