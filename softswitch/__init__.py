"""The software switch: its settings, routes and daemon."""

import native  # noqa: F401  (it serves this package's old import paths too)
