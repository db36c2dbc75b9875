"""What the requests say. A workload gives any of its conversations by number, so pods and processes share no state."""
