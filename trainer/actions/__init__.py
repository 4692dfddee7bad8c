"""What a task's training does between its steps. table.py lists the periodic actions."""
