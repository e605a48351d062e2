"""What kernel authors call, with the type, shape and padding rules."""
