"""The tile IR and the index algebra. This package imports no other part of the compiler."""
