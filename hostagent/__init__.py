"""The host agent: its settings and daemon, and the reading and shaping of captures."""

import native  # noqa: F401  (it serves this package's old import paths too)
