"""A scenario's traffic: its settings, and the flows that they give."""
