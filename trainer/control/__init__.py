"""What decides a run's course. Every rank holds the same parts, and they need no TensorFlow.

The ranks decide alike because each input is the step count or a value that they exchanged: even
the clock is rank 0's, sent with the gradients.
"""
