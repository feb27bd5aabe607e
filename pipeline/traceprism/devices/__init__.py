"""How devices spend their time, why they idle, and who is late for the collectives that run beside a program."""
