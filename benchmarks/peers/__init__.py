"""The loops that Ringleader's step is measured against. Each keeps one batch in memory."""

GLOBAL_BATCH, RANKS, RATE = 128, 2, 1e-3
