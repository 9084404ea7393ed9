"""Lists and reads files in folders, archives and buckets. Nothing here knows a file format."""
