"""This app's own package, which densefeed's folder of the same name does not hide."""
