"""The `trellis` scheme."""
