"""How a launch ended, whether its job goes on, and a run's status. All from records."""
