"""What both ends share as servers."""
