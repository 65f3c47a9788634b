"""One reader per label format, all into one `Sample`; one image decoder; video."""
