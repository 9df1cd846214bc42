"""What runs on the hosts: Python 3.7, standard library only, mechanism only, shipped as text."""
