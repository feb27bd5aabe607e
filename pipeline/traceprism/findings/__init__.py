"""What costs a run most, in plain words."""
