"""The C headers that are installed for plug-ins. The build runs this file too."""

import hashlib
from pathlib import Path

_NATIVE = Path(__file__).resolve().parent.parent
INCLUDE_FOLDERS = (_NATIVE / "include", _NATIVE)


def headers_digest() -> str:
    headers = sorted([*_NATIVE.glob("core/**/*.h"), *_NATIVE.glob("include/**/*.h")])
    return hashlib.sha256(b"".join(header.read_bytes() for header in headers)).hexdigest()
