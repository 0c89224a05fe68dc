"""Talking to the user."""

import sys


def say(*lines: str) -> None:
    """Print the lines. Labels and names may have signs that the console lacks, which come out as escapes."""
    encoding = getattr(sys.stdout, "encoding", None) or "utf-8"
    for line in lines:
        print(line.encode(encoding, "backslashreplace").decode(encoding))
