"""Each mode measures something and fills in a `Report`."""
