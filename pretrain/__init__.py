"""The recipe that makes the shipped detectors. It is not part of the package."""
