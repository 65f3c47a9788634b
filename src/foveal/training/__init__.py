"""`foveal train`: one loop for both tasks."""
