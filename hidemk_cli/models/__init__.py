"""Methods that score each variant and its copies against a trait."""
