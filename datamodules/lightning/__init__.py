"""The code that depends on how Lightning's Trainer works inside, including our workarounds."""
