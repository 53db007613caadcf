"""The bodies of the REST API, which callers and services share."""
