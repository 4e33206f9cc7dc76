"""This process's memory, on Linux. It imports no framework, so a peer's process can use it too."""

import pathlib
import re


def mebibytes(field):
    status = pathlib.Path("/proc/self/status").read_text()
    return int(re.search(rf"{field}:\s*(\d+)", status).group(1)) / 1024
