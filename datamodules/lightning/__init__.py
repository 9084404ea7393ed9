"""All that it takes to be right inside a Lightning Trainer, its workarounds included."""
