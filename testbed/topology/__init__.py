"""A network as plain data, made from settings or read from a file."""

from native.base.moved import former_module

__getattr__ = former_module(__name__)
