"""What a label is: its targets, loss, decision rule and metrics. Each kind of task is one file."""
