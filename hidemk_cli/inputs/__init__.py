"""Users' files, turned into a few typed values."""
