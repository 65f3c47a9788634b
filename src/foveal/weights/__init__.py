"""What a MODEL argument means: tags, model files and their migrations, hub downloads and importers."""
