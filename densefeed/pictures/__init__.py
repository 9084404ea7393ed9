"""Previews: each task draws its strips, and the sheet lays them out."""
