"""The registry, the networks, their files, and their conversion to a graph."""
