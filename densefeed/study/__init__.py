"""What a job is (its settings and inputs), what its folder holds, and who is running it."""
