"""Find what has died or hangs, and mend it. deployment/watch.py has the procedure."""
