"""An experiment as a user describes it, and the built-in ones."""

from native.base.moved import former_module

__getattr__ = former_module(__name__)
