"""PTO text, in and out."""
