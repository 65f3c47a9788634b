"""The architectures and their registry. Nothing here reads a file or chooses a device."""
