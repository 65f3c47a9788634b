"""Seeing what a network sees: receptive fields and kernel selection."""
