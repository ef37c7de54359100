"""Limits that commands check before numpy is loaded."""

# pathlib and shutil recurse once for each directory level.
MAX_PATH_DEPTH = 100
