"""What an OUT is: its layout, writing a part, committing, checked reads, verifying."""
