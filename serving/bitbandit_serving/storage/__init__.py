"""A service's database, its migrations, and its queue of messages for the other end."""
