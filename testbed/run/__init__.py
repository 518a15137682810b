"""One run of a scenario: its nodes, the virtual-time driver, and the result."""
