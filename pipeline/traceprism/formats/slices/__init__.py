"""What the Chrome and Nsight readers share. Their records are *slices*: a name with a begin and an end, in any order.

A reader scans its files into one table of slices. From there on the formats are alike.
"""
