"""What follows from algorithms' declarations: their settings, and the loading of plug-ins."""
