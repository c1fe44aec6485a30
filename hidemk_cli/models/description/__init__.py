"""What the originals alone say of a variant or a discovery. None of it feeds back into the selection."""
