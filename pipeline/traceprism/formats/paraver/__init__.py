"""Reading and writing Paraver traces."""
