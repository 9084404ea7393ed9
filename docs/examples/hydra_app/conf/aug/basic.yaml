strength: 0.1
