"""Reading and writing OTF2 archives, with no other library."""
