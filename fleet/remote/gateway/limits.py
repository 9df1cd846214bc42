"""What a client may cost. Nothing here limits how long an engine may think."""

from __future__ import annotations

import resource

HEAD_BYTES = 32 * 1024
HEADERS = 100
BODY_BYTES = 128 * 1024 * 1024
CHUNK_LINE_BYTES = 4096
REQUESTS = 4096

HEAD_SECONDS = 30.0
# Far longer than clients keep a connection in their pools, so that they close first and no request meets our close.
IDLE_SECONDS = 3600.0
STALL_SECONDS = 60.0
UPLOAD_BYTES_PER_SECOND = 1024
CONNECT_SECONDS = 10.0
LINGER_SECONDS = 30.0
RETRY_AFTER_SECONDS = 5

# Twice as many connections as requests, so that at the limit there is always one without a request to close.
CONNECTIONS_PER_REQUEST = 2
ACCEPTS_AT_ONCE = 32
# For the control socket, and for Python itself.
SPARE_FILES = 64


def allow_requests() -> int:
    """Raise the limit on open files as far as is needed and allowed. Returns how many requests fit at once."""
    files_per_request = CONNECTIONS_PER_REQUEST + 1
    needed = REQUESTS * files_per_request + SPARE_FILES
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    files = min(needed, hard)
    if files > soft:
        resource.setrlimit(resource.RLIMIT_NOFILE, (files, hard))
    return max(1, (files - SPARE_FILES) // files_per_request)
