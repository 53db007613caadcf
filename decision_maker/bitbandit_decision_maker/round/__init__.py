"""The parts of a round: its channel, its record, and the ledger of its rewards."""
