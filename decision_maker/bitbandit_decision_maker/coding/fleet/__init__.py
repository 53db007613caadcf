"""What `cluster` and `trellis` share when agents come back."""
