"""From the bytes of an image file to pixels. docs/images.md is the guide."""
