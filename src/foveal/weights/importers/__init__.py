"""Checkpoints that other projects saved."""
