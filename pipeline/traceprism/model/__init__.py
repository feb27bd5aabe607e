"""What every trace becomes, whatever its format, and what the analyses return."""
