# The settings behind `ringleader run -- COMMAND`, which fills in `command`.
task: script
