"""Linux guests under QEMU as hosts of a lab. machine.py boots one, and guest.py talks to it."""
