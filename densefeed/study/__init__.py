"""Jobs known by their settings: which is which, where each lives, and who is running it."""
