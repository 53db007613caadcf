"""The messages on the link: frames, control frames, reports, and their tags."""
