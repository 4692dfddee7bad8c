"""Any program as a rank: how it is started, and how its guard treats it."""
