"""Units, errors, settings, files and the console. Nothing here knows of RoCEv2."""
