"""What a step of `fit` keeps and sends, so that any rank can save it without the others."""
