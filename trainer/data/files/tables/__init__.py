"""Tables and lists: CSV, Parquet, and the images and labels that they name."""
