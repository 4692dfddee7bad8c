"""The way in for an existing script: Keras's `fit`, or a hand-written loop."""
