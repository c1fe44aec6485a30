"""Gene names, output formats, figures and the report."""
