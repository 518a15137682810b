"""Scenarios, and the labs and simulations that run them."""

import native  # noqa: F401  (it serves this package's old import paths too)
