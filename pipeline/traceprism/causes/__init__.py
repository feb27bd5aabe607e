"""Where waiting begins: root causes, the critical path, and what idle threads wait for."""
