"""`polar`, and the iteration that it shares with divide and conquer."""
