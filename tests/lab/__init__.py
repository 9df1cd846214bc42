"""Test hosts in Linux namespaces, each with a real sshd and, if asked, a real Docker engine."""

from tests.lab.docker import DOCKER_SETUPS
from tests.lab.host import PASSWORD, Host
from tests.lab.image import BASE_IMAGE, image_archive
from tests.lab.lab import Lab
from tests.lab.support import CACHE, require, wait_for

__all__ = ["BASE_IMAGE", "CACHE", "DOCKER_SETUPS", "PASSWORD", "Host", "Lab", "image_archive", "require", "wait_for"]
