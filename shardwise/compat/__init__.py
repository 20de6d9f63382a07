"""Stand-ins for the sharding APIs of other frameworks."""
