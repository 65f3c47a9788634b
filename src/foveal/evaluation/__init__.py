"""`foveal eval`: scores, and result files."""
