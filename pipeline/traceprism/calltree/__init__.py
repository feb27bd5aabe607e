"""The call tree: where in the program each track spends its time, and what to call that place."""
