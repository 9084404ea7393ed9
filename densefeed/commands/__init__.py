"""What `command=` chooses: one dataclass for each action."""
