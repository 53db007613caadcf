"""What follows a round's header: one file for each kind of payload, and the states they cite."""
