"""Inference as a pipeline: source, preprocess, engine, decode, sink. No module here imports PyTorch."""
