"""The only Python that touches cffi: a module for each C node, driver and device."""

from native.base.moved import former_module

__getattr__ = former_module(__name__)
