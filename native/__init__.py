"""The C data plane, its binding, and what all packages above it share."""

import sys

from native.base.moved import Importer

sys.meta_path.insert(0, Importer())
