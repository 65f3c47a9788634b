"""Exporting, quantising and timing models."""
