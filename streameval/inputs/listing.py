"""Find the data files behind paths, globs and URLs."""

from streameval.storage.listing import list_files

__all__ = ["list_files"]
