"""Controllers that each lack one safeguard. The checks must catch every one of them."""
