"""C structs as the rows of numpy arrays, for what a large fabric has thousands of."""

from collections.abc import Iterable
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from native.binding.extension import CData, ffi


@cache
def struct_dtype(name: str) -> np.dtype[np.void]:
    """The numpy view of a C struct's integers and arrays of them. Other members are left out."""
    members = {field: at for field, at in ffi.typeof(name).fields if _format(at.type)}
    layout: Any = {
        "names": list(members),
        "formats": [_format(at.type) for at in members.values()],
        "offsets": [at.offset for at in members.values()],
        "itemsize": ffi.sizeof(name),
    }
    return np.dtype(layout)  # type: ignore[no-any-return]


def _format(kind: CData) -> str:
    if kind.kind == "array":
        return _format(kind.item) and f"({kind.length},){_format(kind.item)}"
    if kind.kind != "primitive" or kind.cname == "double":
        return ""
    letter = "b" if kind.cname == "_Bool" else "i" if int(ffi.cast(kind, -1)) < 0 else "u"
    return f"{letter}{ffi.sizeof(kind)}"


def copy_structs(name: str, pointers: Iterable[CData]) -> NDArray[np.void]:
    """A row for each struct in these arrays, or at these pointers."""
    return np.frombuffer(b"".join(map(ffi.buffer, pointers)), struct_dtype(name))
