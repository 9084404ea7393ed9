"""Run folders and sweeps: how a job is identified, stored, launched and resumed."""
