"""Load, preprocess, run a back end, decode, draw. PyTorch is imported only to compile, or as a back end."""
