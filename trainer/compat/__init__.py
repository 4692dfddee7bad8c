"""Every private name of TensorFlow and Keras that the trainer uses.

tests/unit/trainer/test_compat.py states what is assumed of each. Where a name only makes something
quicker, its absence costs that speed and nothing else.
"""
