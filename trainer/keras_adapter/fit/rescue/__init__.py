"""What lets any rank save the last completed step of a `fit`, with no help from the others."""
