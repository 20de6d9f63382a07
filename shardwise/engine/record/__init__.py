"""A rule bound to one call, as frozen data, and its JSON form."""
