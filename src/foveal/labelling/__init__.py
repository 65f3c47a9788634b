"""Turning predictions into a data set that people can correct."""
