"""The one way in which bytes reach hosts, and come back. docs/transfers.md describes it."""

from fleet.transfer.files import collect, files_from, files_into, list_files, listing_into
from fleet.transfer.parties import CONTROLLER, Party, Source, Target
from fleet.transfer.transfer import Transfer, send

__all__ = [
    "CONTROLLER",
    "Party",
    "Source",
    "Target",
    "Transfer",
    "collect",
    "files_from",
    "files_into",
    "list_files",
    "listing_into",
    "send",
]
