"""What TensorBoard shows, and the files of the pictures and texts."""
